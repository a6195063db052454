extends: fb15k237
