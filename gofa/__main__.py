from gofa.cli.main import main

main()
