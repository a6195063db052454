# As test.yaml, but for choosing settings. The last three graphs are of fields that training has. Model-written.
winery:
  facts: |
    Red Ridge,made_from,Syrah
    Morning Mist,made_from,Riesling
    Old Oak Reserve,made_from,Merlot
    Red Ridge,produced_by,Casa Verde
    Morning Mist,produced_by,Steinhof
    Old Oak Reserve,produced_by,Casa Verde
    Casa Verde,located_in,Mendoza
    Steinhof,located_in,Mosel
    Mendoza,part_of,Argentina
    Mosel,part_of,Germany
    Elena Rossi,winemaker_at,Casa Verde
    Jonas Weber,winemaker_at,Steinhof
    Red Ridge,aged_in,oak barrels
    Morning Mist,aged_in,steel tanks
    Red Ridge,vintage,2018
    Morning Mist,vintage,2021
    Vino Direct,distributes,Red Ridge
    Cellar Door,distributes,Morning Mist
    Elena Rossi,trained_at,UC Davis
    Jonas Weber,trained_at,Geisenheim
    Mosel,soil_type,slate
    Mendoza,soil_type,sandy loam
  one hop:
    what grape is red ridge made of?: Syrah
    Who makes Morning Mist?: Steinhof
    which wines does casa verde produce: Red Ridge; Old Oak Reserve
    where's steinhof: Mosel
    Who is Casa Verde's winemaker?: Elena Rossi
    where does jonas weber work: Steinhof
    What year is Red Ridge from?: "2018"
    who's the distributor for morning mist?: Cellar Door
    what kind of soil does mosel have: slate
    Where did Elena Rossi study?: UC Davis
    which wine uses merlot: Old Oak Reserve
    how is morning mist aged: steel tanks
  two hops:
    Which country is Steinhof in?: Germany
    where is the producer of red ridge located: Mendoza
    Who is the winemaker at the winery that makes Morning Mist?: Jonas Weber
    where did casa verde's winemaker train?: UC Davis
    who distributes the wine made from riesling: Cellar Door
    What grape goes into the wine Vino Direct distributes?: Syrah
    what's the soil like where casa verde is located: sandy loam
    Which wines come from the winery in Mendoza?: Red Ridge; Old Oak Reserve
    who produces the 2021 vintage: Steinhof
    what region does elena rossi make wine in: Mendoza
  no answer:
    How much does Red Ridge cost?: ~
    what is the vintage of old oak reserve: ~
    What is the population of Mendoza?: ~
    who owns steinhof: ~
    Who produces Blue Valley?: ~
theatre:
  facts: |
    The Glass Garden,directedBy,Nina Hart
    Winter Kings,directedBy,Paolo Greco
    The Glass Garden,writtenBy,Edith Moss
    Winter Kings,writtenBy,Samuel Roe
    The Glass Garden,stagedAt,Lyric Hall
    Winter Kings,stagedAt,Old Mill Playhouse
    Tara Singh,playsRole,Miranda
    Owen Price,playsRole,King Aldric
    Miranda,characterIn,The Glass Garden
    King Aldric,characterIn,Winter Kings
    Jade Liu,understudyFor,Tara Singh
    Max Doyle,understudyFor,Owen Price
    The Glass Garden,costumesDesignedBy,Vera Blum
    Winter Kings,costumesDesignedBy,Colin Ash
    Lyric Hall,inCity,Bristol
    Old Mill Playhouse,inCity,York
    Tara Singh,representedBy,Star Agency
    Owen Price,representedBy,Curtain Call Ltd
    Edith Moss,bornIn,Cardiff
    Nina Hart,marriedTo,Samuel Roe
    Lyric Hall,seatingCapacity,800
  one hop:
    Who's the director of Winter Kings?: Paolo Greco
    what did edith moss write: The Glass Garden
    who plays miranda: Tara Singh
    Where is The Glass Garden being performed?: Lyric Hall
    who is owen price's understudy?: Max Doyle
    Who did the costumes for Winter Kings?: Colin Ash
    who is tara's agent: Star Agency
    Who is Samuel Roe's wife?: Nina Hart
    which play is king aldric in: Winter Kings
    What part does Owen Price have?: King Aldric
    what's the capacity of lyric hall: "800"
    who is the playwright of winter kings: Samuel Roe
  two hops:
    In which city is Winter Kings staged?: York
    where was the author of the glass garden born: Cardiff
    Who is the understudy of the actor who plays Miranda?: Jade Liu
    who is the glass garden's director married to?: Samuel Roe
    which play is tara singh in: The Glass Garden
    Who directed the play that Samuel Roe wrote?: Paolo Greco
    who represents the actor playing king aldric: Curtain Call Ltd
    What's on at the theatre in Bristol?: The Glass Garden
    who designed the costumes for nina hart's play: Vera Blum
    What did Nina Hart's husband write?: Winter Kings
  no answer:
    Where was Paolo Greco born?: ~
    how long is winter kings: ~
    Who composed the music of The Glass Garden?: ~
    who is the mayor of york: ~
    Who directed Summer Queens?: ~
construction:
  facts: |
    Riverside Tower,is built by,Hansen Bau
    Elm School,is built by,Coreline
    North Bridge,is built by,Hansen Bau
    Riverside Tower,was designed by,Studio Arc
    Elm School,was designed by,Lena Ito
    Riverside Tower,has site manager,Pete Novak
    Elm School,has site manager,Rita Gomez
    Riverside Tower,is financed by,Union Bank
    North Bridge,is financed by,State Fund
    Hansen Bau,subcontracts to,Volt Electrics
    Coreline,subcontracts to,Aqua Plumbing
    Volt Electrics,specialises in,wiring
    Aqua Plumbing,specialises in,drainage
    Riverside Tower,is due in,March 2027
    Elm School,is due in,August 2026
    Hansen Bau,is based in,Hamburg
    Coreline,is based in,Leeds
    Ian Frost,inspects,Elm School
    Mei Tan,inspects,North Bridge
    Ian Frost,is employed by,County Council
    Pete Novak,speaks,Czech
  one hop:
    who's building elm school: Coreline
    What is Hansen Bau building?: Riverside Tower; North Bridge
    who is the architect of riverside tower?: Studio Arc
    Who manages the Elm School site?: Rita Gomez
    who is paying for north bridge: State Fund
    when is riverside tower due: March 2027
    Who is Coreline's subcontractor?: Aqua Plumbing
    what's volt electrics' specialty: wiring
    Who is the inspector for North Bridge?: Mei Tan
    who does ian frost work for: County Council
    which project does union bank fund: Riverside Tower
    Which firm is from Leeds?: Coreline
  two hops:
    Where is the builder of North Bridge based?: Hamburg
    who employs the inspector of elm school: County Council
    What language does Riverside Tower's site manager speak?: Czech
    what does hansen bau's subcontractor specialise in?: wiring
    Who finances the project Mei Tan inspects?: State Fund
    when will the building designed by lena ito be finished: August 2026
    who built the project that rita gomez manages: Coreline
    Who does the company building Elm School subcontract to?: Aqua Plumbing
    which projects are built by the company in hamburg: Riverside Tower; North Bridge
    Who designed the building financed by Union Bank?: Studio Arc
  no answer:
    How tall is Riverside Tower?: ~
    who designed north bridge: ~
    What is the budget of Elm School?: ~
    who is the ceo of coreline: ~
    where did mei tan study: ~
animal shelter:
  facts: |
    Biscuit,species,dog
    Luna,species,cat
    Pip,species,rabbit
    Biscuit,breed,beagle
    Luna,breed,siamese
    Biscuit,adopted_by,Hannah Cole
    Luna,adopted_by,Raj Mehta
    Pip,fostered_by,Olga Petrov
    Biscuit,vet,Dr Amato
    Luna,vet,Dr Lindqvist
    Pip,vet,Dr Amato
    Dr Amato,works_at,Parkside Clinic
    Dr Lindqvist,works_at,Harbor Vets
    Hannah Cole,lives_in,Salem
    Raj Mehta,lives_in,Eugene
    Olga Petrov,lives_in,Bend
    Biscuit,eats,kibble
    Luna,eats,tuna
    Pip,eats,hay
    Luna,vaccinated_against,rabies
    Biscuit,rescued_from,Route 9
    Biscuit,age,4
  one hop:
    what breed is biscuit: beagle
    Who adopted Luna?: Raj Mehta
    which animal did hannah cole adopt?: Biscuit
    who's looking after pip as a foster: Olga Petrov
    What kind of animal is Pip?: rabbit
    which pets does dr amato treat: Biscuit; Pip
    what do you feed luna: tuna
    How old is Biscuit?: "4"
    where was biscuit rescued: Route 9
    what vaccine did luna get: rabies
    Who's Luna's veterinarian?: Dr Lindqvist
    who lives in bend: Olga Petrov
  two hops:
    Where does Biscuit's vet work?: Parkside Clinic
    where does the person who adopted luna live: Eugene
    What breed is the cat?: siamese
    who adopted the beagle?: Hannah Cole
    what does raj mehta's pet eat: tuna
    Which clinic does the vet of Luna work at?: Harbor Vets
    who is the vet of the animal olga petrov fosters: Dr Amato
    Which animal was adopted by someone living in Salem?: Biscuit
    what does the rabbit eat: hay
    what city does pip's foster carer live in: Bend
  no answer:
    What breed is Pip?: ~
    how much does luna weigh: ~
    Where does Raj Mehta work?: ~
    what colour is biscuit: ~
    Who adopted Rex?: ~
podcasts:
  facts: |
    Deep Dive,HOSTED_BY,Maya Brooks
    Night Shift,HOSTED_BY,Theo Grant
    Deep Dive,NETWORK,Echo Audio
    Night Shift,NETWORK,Loud Media
    Coral Secrets,EPISODE_OF,Deep Dive
    Whale Talk,EPISODE_OF,Deep Dive
    Cold Case,EPISODE_OF,Night Shift
    Sara Lund,GUEST_ON,Coral Secrets
    Ken Abe,GUEST_ON,Whale Talk
    Bill Ortiz,GUEST_ON,Cold Case
    Sara Lund,PROFESSION,marine biologist
    Bill Ortiz,PROFESSION,detective
    SleepWell,ADVERTISES_ON,Night Shift
    BrewBox,ADVERTISES_ON,Deep Dive
    Coral Secrets,AIRED_ON,3 May
    Cold Case,AIRED_ON,9 June
    Deep Dive,RECORDED_IN,Seattle
    Night Shift,RECORDED_IN,Chicago
    Echo Audio,CEO,Fiona Marsh
    Loud Media,CEO,Greg Tull
  one hop:
    who hosts deep dive: Maya Brooks
    What's Theo Grant's show?: Night Shift
    which network is night shift on?: Loud Media
    episodes of deep dive: Coral Secrets; Whale Talk
    Who was the guest in Whale Talk?: Ken Abe
    what does bill ortiz do for a living: detective
    Who sponsors Night Shift?: SleepWell
    when did cold case air: 9 June
    where do they record deep dive?: Seattle
    Who runs Echo Audio?: Fiona Marsh
    which episode did sara lund appear on: Coral Secrets
    Who presents Night Shift?: Theo Grant
  two hops:
    Who hosts the podcast that Cold Case is an episode of?: Theo Grant
    who's the ceo of deep dive's network: Fiona Marsh
    What is the profession of the guest on Coral Secrets?: marine biologist
    which podcast was ken abe a guest on: Deep Dive
    where is maya brooks's show recorded?: Seattle
    When did the episode with Bill Ortiz air?: 9 June
    who advertises on the show hosted by theo grant: SleepWell
    Which network has the podcast recorded in Chicago?: Loud Media
    which episode had a detective as guest: Cold Case
    who is the host of the show brewbox advertises on: Maya Brooks
  no answer:
    When did Whale Talk air?: ~
    what is maya brooks's nationality: ~
    Who edits Deep Dive?: ~
    what's the weather in seattle: ~
    Who hosts Morning Brew Hour?: ~
farm:
  facts: |
    North Field,planted with,barley
    Long Meadow,planted with,clover
    Creek Plot,planted with,potatoes
    North Field,irrigated from,Mill Pond
    Creek Plot,irrigated from,Stony Creek
    Abe Miller,farms,North Field
    Abe Miller,farms,Long Meadow
    Cora Diaz,farms,Creek Plot
    barley,sold to,Hop House Brewery
    potatoes,sold to,Crispy Co
    barley,harvested in,August
    potatoes,harvested in,October
    blight,threatens,potatoes
    rust,threatens,barley
    copper spray,controls,blight
    Cora Diaz,daughter of,Manuel Diaz
    Abe Miller,neighbour of,Cora Diaz
    Hop House Brewery,town,Ludlow
    Crispy Co,town,Hereford
    sheep,graze on,Long Meadow
  one hop:
    what's growing in north field: barley
    Where are the potatoes planted?: Creek Plot
    where does creek plot get its water?: Stony Creek
    Who farms Long Meadow?: Abe Miller
    who buys the barley: Hop House Brewery
    When is the potato harvest?: October
    which disease is a threat to barley: rust
    what can be used to control blight: copper spray
    Who is Cora's father?: Manuel Diaz
    who is cora diaz's neighbor: Abe Miller
    which animals graze long meadow: sheep
    What does Crispy Co buy?: potatoes
  two hops:
    Who buys the crop planted in Creek Plot?: Crispy Co
    what does cora diaz grow: potatoes
    When is North Field's crop harvested?: August
    which town is the buyer of barley in?: Ludlow
    What controls the disease that threatens potatoes?: copper spray
    who farms the field irrigated from mill pond: Abe Miller
    what is planted where the sheep graze: clover
    Which plot does Manuel Diaz's daughter farm?: Creek Plot
    who is the farmer of the field with clover: Abe Miller
    What does Abe Miller's neighbour farm?: Creek Plot
  no answer:
    How big is North Field?: ~
    when is clover harvested: ~
    What is the price of barley?: ~
    who is abe miller's wife: ~
    what tractor does cora diaz drive: ~
fashion:
  facts: |
    Dune Coat,designer,Ava Laurent
    Mist Dress,designer,Kenji Oda
    Dune Coat,fabric,wool
    Mist Dress,fabric,silk
    Dune Coat,collection,Autumn Earth
    Mist Dress,collection,Spring Air
    Autumn Earth,shownAt,Paris Week
    Spring Air,shownAt,Tokyo Week
    Ava Laurent,worksFor,Maison Bleu
    Kenji Oda,worksFor,Oda Atelier
    Lily Shaw,modelled,Dune Coat
    Noor Aziz,modelled,Mist Dress
    Lily Shaw,signedWith,Elite Faces
    Noor Aziz,signedWith,Nova Models
    wool,sourcedFrom,New Zealand
    silk,sourcedFrom,China
    Dune Coat,retailPrice,$890
    Maison Bleu,parentCompany,Luxor Group
    Kenji Oda,mentoredBy,Ava Laurent
  one hop:
    who designed the dune coat: Ava Laurent
    What is the Mist Dress made of?: silk
    which collection is mist dress part of?: Spring Air
    Where was Autumn Earth presented?: Paris Week
    who wore the dune coat: Lily Shaw
    What's Noor Aziz's agency?: Nova Models
    where does the silk come from: China
    how much is the dune coat?: $890
    Who owns Maison Bleu?: Luxor Group
    who did ava laurent mentor: Kenji Oda
    what did kenji design: Mist Dress
    Who is Kenji Oda's mentor?: Ava Laurent
  two hops:
    Who does the designer of the Mist Dress work for?: Oda Atelier
    where is dune coat's fabric sourced from: New Zealand
    Where was the collection with the Mist Dress shown?: Tokyo Week
    who designed the piece lily shaw modelled?: Ava Laurent
    which agency is the model of the mist dress signed with: Nova Models
    What is the parent company of Ava Laurent's employer?: Luxor Group
    where does kenji oda's mentor work: Maison Bleu
    What fabric did Kenji Oda use in his design?: silk
    who modelled the silk garment: Noor Aziz
    what's the price of the coat ava laurent designed: $890
  no answer:
    What size is the Dune Coat?: ~
    how much does the mist dress cost: ~
    Where was Lily Shaw born?: ~
    who photographed the mist dress: ~
    Who designed the Storm Jacket?: ~
office:
  facts: |
    Alice Chen,works_at,Nimbus Labs
    Bob Okafor,works_at,Nimbus Labs
    Carla Diaz,works_at,Helix Bio
    Nimbus Labs,based_in,Lisbon
    Helix Bio,based_in,Oslo
    Lisbon,capital_of,Portugal
    Oslo,capital_of,Norway
    Alice Chen,manages,Bob Okafor
    Dev Patel,manages,Alice Chen
    Carla Diaz,born_in,Madrid
    Alice Chen,studied_at,MIT
    Bob Okafor,married_to,Carla Diaz
    Dev Patel,founded,Nimbus Labs
    Helix Bio,makes,GeneScan
    Nimbus Labs,makes,CloudKit
  one hop:
    where does bob work?: Nimbus Labs
    Who's Bob Okafor's manager?: Alice Chen
    who reports to dev patel: Alice Chen
    who is carla married to: Bob Okafor
    Which company is behind GeneScan?: Helix Bio
    what's the capital of norway: Oslo
    Where did Alice go to college?: MIT
    who are the employees of nimbus labs: Alice Chen; Bob Okafor
    Helix Bio HQ?: Oslo
    hey, can you tell me who started nimbus labs?: Dev Patel
    Where is Carla Diaz originally from?: Madrid
    what does nimbus sell: CloudKit
  two hops:
    Which city does Carla Diaz work in?: Oslo
    where was bob's wife born: Madrid
    Where did Bob Okafor's boss study?: MIT
    what does the company alice works for make?: CloudKit
    who manages the manager of bob okafor: Dev Patel
    In which country is Helix Bio?: Norway
    who founded bob okafor's employer: Dev Patel
    Who works at the company that makes GeneScan?: Carla Diaz
    where is the company dev patel founded based: Lisbon
    Who are Alice Chen's colleagues?: Bob Okafor
  no answer:
    What is the population of Oslo?: ~
    how old is alice chen: ~
    Who founded Helix Bio?: ~
    what is nimbus labs' revenue: ~
    What is Bob Okafor's favourite food?: ~
films:
  facts: |
    Inception,directedBy,Christopher Nolan
    Dunkirk,directedBy,Christopher Nolan
    Lady Bird,directedBy,Greta Gerwig
    Leonardo DiCaprio,actedIn,Inception
    Saoirse Ronan,actedIn,Lady Bird
    Tom Hardy,actedIn,Dunkirk
    Inception,releasedIn,2010
    Lady Bird,releasedIn,2017
    Inception,musicBy,Hans Zimmer
    Lady Bird,musicBy,Jon Brion
    Christopher Nolan,bornIn,London
    Greta Gerwig,bornIn,Sacramento
    Hans Zimmer,bornIn,Frankfurt
    Christopher Nolan,spouse,Emma Thomas
    Greta Gerwig,spouse,Noah Baumbach
    Inception,hasGenre,science fiction
    Dunkirk,hasGenre,war
    Lady Bird,distributedBy,A24
    Leonardo DiCaprio,wonAward,Oscar
  one hop:
    who directed inception: Christopher Nolan
    What movies has Nolan made?: Inception; Dunkirk
    who's in lady bird?: Saoirse Ronan
    When did Inception come out?: "2010"
    who wrote the score for inception: Hans Zimmer
    where is greta gerwig from: Sacramento
    Who is Emma Thomas married to?: Christopher Nolan
    what type of movie is dunkirk: war
    which film stars tom hardy: Dunkirk
    What did DiCaprio win?: Oscar
    Who's the composer of Lady Bird?: Jon Brion
    inception release year: "2010"
  two hops:
    Where was the director of Lady Bird born?: Sacramento
    who is the wife of inception's director: Emma Thomas
    Who directed the film Tom Hardy was in?: Christopher Nolan
    what's the birthplace of the guy who did the music for inception?: Frankfurt
    when was greta gerwig's movie released: "2017"
    Which actors have been in Christopher Nolan films?: Leonardo DiCaprio; Tom Hardy
    what award did the star of inception get: Oscar
    What else did the director of Dunkirk direct?: Inception
    who distributed the movie starring saoirse ronan: A24
    What genre is the 2010 film?: science fiction
  no answer:
    What was the budget of Inception?: ~
    when was dunkirk released: ~
    Who edited Lady Bird?: ~
    how tall is tom hardy: ~
    Who directed Titanic?: ~
systems:
  facts: |
    checkout-api,depends on,payments-service
    payments-service,depends on,ledger-db
    search-api,depends on,index-store
    checkout-api,is owned by,Team Falcon
    payments-service,is owned by,Team Otter
    search-api,is owned by,Team Lynx
    Priya Shah,leads,Team Falcon
    Marcus Lee,leads,Team Otter
    Ola Berg,is on call for,payments-service
    Ines Paz,is on call for,search-api
    checkout-api,is written in,Go
    payments-service,is written in,Java
    search-api,is written in,Rust
    ledger-db,runs in,Frankfurt
    index-store,runs in,Dublin
    Ola Berg,is a member of,Team Otter
    Team Falcon,has slack channel,falcon-help
  one hop:
    what does checkout-api depend on: payments-service
    What depends on ledger-db?: payments-service
    who owns search-api?: Team Lynx
    which service is team otter responsible for: payments-service
    Who's the lead of Team Falcon?: Priya Shah
    who do i page for payments-service: Ola Berg
    what language is search-api in: Rust
    Which services use Java?: payments-service
    where is ledger-db hosted: Frankfurt
    what team is ola berg on?: Team Otter
    Who is on call for search-api?: Ines Paz
    dependencies of search-api: index-store
  two hops:
    Who leads the team that owns checkout-api?: Priya Shah
    where does search-api's dependency run: Dublin
    Which team owns the service checkout-api depends on?: Team Otter
    what language is the service ines paz is on call for written in: Rust
    who is ola berg's team lead?: Marcus Lee
    What's the slack channel of the owner of checkout-api?: falcon-help
    who's on call for the service that depends on ledger-db: Ola Berg
    Which service does Priya Shah's team own?: checkout-api
    who owns the go service: Team Falcon
    What does the dependency of checkout-api depend on?: ledger-db
  no answer:
    Who leads Team Lynx?: ~
    what is the latency of search-api: ~
    Which version is ledger-db?: ~
    what's priya shah's email: ~
    Who owns billing-worker?: ~
trading:
  nodes: |
    Nora Quill|employee|Job title: Sales Manager. Hire date: 2015-03-02. Phone: 555-0101
    Ivo Brandt|employee|Job title: Sales Representative. Hire date: 2019-07-15. Phone: 555-0102
    Suki Lane|employee|Job title: Buyer. Hire date: 2021-01-11. Phone: 555-0103
    Harbor Deli|customer|City: Leeds. Country: UK. Contact: Ann Pike
    Casa Sol|customer|City: Seville. Country: Spain. Contact: Luis Mora
    Nordmat|customer|City: Bergen. Country: Norway. Contact: Kari Moe
    Tea Traders|supplier|City: Colombo. Country: Sri Lanka
    Olive Grove|supplier|City: Bari. Country: Italy
    Green Tea|product|Unit price: 18. Units in stock: 39
    Black Tea|product|Unit price: 16. Units in stock: 0
    Olive Oil|product|Unit price: 24.5. Units in stock: 12
    Beverages|category|
    Condiments|category|
    Order 1001|order|Order date: 2023-01-05. Freight: 32.4
    Order 1002|order|Order date: 2023-02-17. Freight: 11.6
    Order 1003|order|Order date: 2023-02-20. Freight: 65.8
    Swift Cargo|shipper|Phone: 555-0900
  facts: |
    Ivo Brandt,reports to,Nora Quill
    Suki Lane,reports to,Nora Quill
    Order 1001,placed by,Harbor Deli
    Order 1002,placed by,Harbor Deli
    Order 1003,placed by,Casa Sol
    Order 1001,handled by,Ivo Brandt
    Order 1002,handled by,Nora Quill
    Order 1003,handled by,Ivo Brandt
    Order 1001,contains,Green Tea
    Order 1001,contains,Olive Oil
    Order 1002,contains,Black Tea
    Order 1003,contains,Green Tea
    Order 1001,shipped via,Swift Cargo
    Green Tea,supplied by,Tea Traders
    Black Tea,supplied by,Tea Traders
    Olive Oil,supplied by,Olive Grove
    Green Tea,in category,Beverages
    Black Tea,in category,Beverages
    Olive Oil,in category,Condiments
  one hop:
    Who supplies Green Tea?: Tea Traders
    Which products does Tea Traders supply?: Green Tea; Black Tea
    Who is Ivo Brandt's manager?: Nora Quill
    Which employees report to Nora Quill?: Ivo Brandt; Suki Lane
    What category is Olive Oil in?: Condiments
    Which customer placed order 1003?: Casa Sol
    What products are in Order 1001?: Green Tea; Olive Oil
    List the products in the Beverages category: Green Tea; Black Tea
    Which shipper delivered Order 1001?: Swift Cargo
    List all suppliers: Tea Traders; Olive Grove
  two hops:
    Which customers ordered Green Tea?: Harbor Deli; Casa Sol
    Which employees handled orders placed by Harbor Deli?: Ivo Brandt; Nora Quill
    Which products has Casa Sol ordered?: Green Tea
    Who does the employee who handled Order 1003 report to?: Nora Quill
    Which suppliers provide products in the Condiments category?: Olive Grove
    Which customers did Ivo Brandt handle orders for?: Harbor Deli; Casa Sol
  attribute:
    What is the unit price of Olive Oil?: "24.5"
    How much does Green Tea cost?: "18"
    When was Suki Lane hired?: "2021-01-11"
    What is Nora Quill's phone number?: 555-0101
    Which country is Casa Sol in?: Spain
    In which city is the supplier of Black Tea?: Colombo
    What's Suki Lane's job title?: Buyer
    How many units of Green Tea are in stock?: "39"
    When was Order 1002 placed?: "2023-02-17"
  count:
    How many orders did Harbor Deli place?: "2"
    How many orders has Nordmat placed?: "0"
    How many customers are there?: "3"
    How many people report to Nora Quill?: "2"
    How many products are in the Beverages category?: "2"
  yes or no:
    Does Tea Traders supply Olive Oil?: "no"
    Does Suki Lane report to Nora Quill?: "yes"
    Does Nora Quill report to Ivo Brandt?: "no"
    Was Order 1003 placed by Casa Sol?: "yes"
    Is Green Tea in the Condiments category?: "no"
    Is Nordmat a supplier?: "no"
  no answer:
    Who does Nora Quill report to?: ~
    Who shipped Order 1002?: ~
    What is Ivo Brandt's email address?: ~
    Who placed Order 1004?: ~
    When was Ivo Brandt born?: ~
    Who owns Nordmat?: ~
  beyond paths:
    Which product is the cheapest?: ~
    Which customers are in Spain?: ~
    What is the total freight of Harbor Deli's orders?: ~
    Which Tea Traders products are out of stock?: ~
    Which orders did Ivo Brandt handle in February?: ~
    How much did Harbor Deli spend?: ~
    Which Spanish customers ordered Green Tea?: ~
    How many orders did Harbor Deli place in 2022?: ~
    Which discontinued products does Tea Traders supply?: ~
clinic:
  facts: |
    Metformin,TREATS,type 2 diabetes
    Insulin,TREATS,type 2 diabetes
    Lisinopril,TREATS,hypertension
    Warfarin,TREATS,thrombosis
    Aspirin,TREATS,headache
    Warfarin,INTERACTS_WITH,Aspirin
    Metformin,CAUSES_SIDE_EFFECT,nausea
    Lisinopril,CAUSES_SIDE_EFFECT,cough
    Lisinopril,CAUSES_SIDE_EFFECT,dizziness
    Metformin,TARGETS,AMPK
    Lisinopril,TARGETS,ACE
    Warfarin,TARGETS,VKORC1
    TCF7L2,ASSOCIATED_WITH,type 2 diabetes
    type 2 diabetes,HAS_SYMPTOM,thirst
    type 2 diabetes,HAS_SYMPTOM,fatigue
    hypertension,HAS_SYMPTOM,headache
    Metformin,MANUFACTURED_BY,Vela Pharma
    Warfarin,MANUFACTURED_BY,Vela Pharma
    Aspirin,MANUFACTURED_BY,Orin Labs
  one hop:
    Which drugs treat type 2 diabetes?: Metformin; Insulin
    What is Lisinopril used for?: hypertension
    What are the side effects of lisinopril?: cough; dizziness
    What does Aspirin interact with?: Warfarin
    Which protein does warfarin target?: VKORC1
    Which gene is linked to type 2 diabetes?: TCF7L2
    Who makes Aspirin?: Orin Labs
    What are the symptoms of type 2 diabetes?: thirst; fatigue
    which medication causes nausea: Metformin
  two hops:
    What are the side effects of drugs that treat hypertension?: cough; dizziness
    Who manufactures the drug that targets AMPK?: Vela Pharma
    Which diseases are treated by drugs made by Vela Pharma?: type 2 diabetes; thrombosis
    Which drug made by Vela Pharma treats thrombosis?: Warfarin
  count:
    How many side effects does Lisinopril have?: "2"
    How many drugs does Vela Pharma manufacture?: "2"
  yes or no:
    Does Aspirin interact with Warfarin?: "yes"
    Does Metformin treat hypertension?: "no"
    Is fatigue a symptom of type 2 diabetes?: "yes"
    Is Aspirin made by Vela Pharma?: "no"
    Can metformin cause nausea?: "yes"
  no answer:
    What is the dosage of Metformin?: ~
    What are the side effects of Insulin?: ~
    Who discovered Insulin?: ~
    What causes hypertension?: ~
    What treats asthma?: ~
    When was Warfarin approved?: ~
    How is thrombosis diagnosed?: ~
    Which drugs prevent type 2 diabetes in children?: ~
  beyond paths:
    What are the rare side effects of Lisinopril?: ~
    Which drugs do not treat hypertension?: ~
    Which oral drugs treat type 2 diabetes?: ~
    Is Metformin safe?: ~
campus:
  facts: |
    Prof. Ada Voss,teaches,Algorithms
    Prof. Ada Voss,teaches,Compilers
    Ben Oduya,teaches,Statistics
    Algorithms,prerequisiteOf,Compilers
    Discrete Math,prerequisiteOf,Algorithms
    Mia Torres,enrolledIn,Algorithms
    Raj Nair,enrolledIn,Algorithms
    Raj Nair,enrolledIn,Statistics
    Lea Kurz,enrolledIn,Compilers
    Mia Torres,advisor,Prof. Ada Voss
    Raj Nair,advisor,Ben Oduya
    Prof. Ada Voss,memberOf,Computer Science
    Ben Oduya,memberOf,Mathematics
    Algorithms,room,B12
    Statistics,room,A3
    Algorithms,credits,6
    Statistics,credits,4
    Computer Science,building,Turing Hall
  one hop:
    Who teaches Statistics?: Ben Oduya
    What courses does Ada Voss teach?: Algorithms; Compilers
    Which students are taking Algorithms?: Mia Torres; Raj Nair
    What is the prerequisite for Compilers?: Algorithms
    Who advises Raj Nair?: Ben Oduya
    Which department is Ben Oduya in?: Mathematics
    What room is Algorithms held in?: B12
    Whose advisor is Ben Oduya?: Raj Nair
    Who is the instructor of Compilers?: Prof. Ada Voss
  two hops:
    Who teaches the course Lea Kurz is enrolled in?: Prof. Ada Voss
    Which department does Mia Torres's advisor belong to?: Computer Science
    Who else is enrolled in the same course as Mia Torres?: Raj Nair
    Who is enrolled in both Algorithms and Statistics?: Raj Nair
  count:
    How many credits is Algorithms worth?: "6"
    How many students are enrolled in Algorithms?: "2"
    How many courses does Ben Oduya teach?: "1"
  yes or no:
    Is Lea Kurz enrolled in Algorithms?: "no"
    Is Ben Oduya the advisor of Raj Nair?: "yes"
    Is Compilers a prerequisite of Algorithms?: "no"
    Does Ben Oduya teach Compilers?: "no"
  no answer:
    Who is Lea Kurz's advisor?: ~
    Who teaches Discrete Math?: ~
    What grade did Mia Torres get?: ~
    When does Algorithms start?: ~
    What is the prerequisite of Discrete Math?: ~
    Where does Raj Nair live?: ~
    Who is the head of Mathematics?: ~
    What textbook does Statistics use?: ~
    How many credits does Compilers have?: ~
  beyond paths:
    Which students failed Algorithms?: ~
    Which graduate students are enrolled in Algorithms?: ~
    Who teaches Algorithms on Mondays?: ~
atlas:
  nodes: |
    Verona|city|Population: 257000
    Turin|city|Population: 848000
    Graz|city|Population: 291000
    Vienna|city|Population: 1920000
    Rome|city|Population: 2760000
    Bern|city|Population: 134000
    Italy|country|Area: 301340. Population: 59000000
    Austria|country|Area: 83879. Population: 9000000
    Switzerland|country|Area: 41285. Population: 8700000
    Malta|country|Area: 316. Population: 520000
    Adige|river|Length: 410
    Inn|river|Length: 518
    Garda|lake|Area: 370
    Ortler|mountain|Height: 3905
  facts: |
    Verona,lies in,Italy
    Turin,lies in,Italy
    Rome,lies in,Italy
    Graz,lies in,Austria
    Vienna,lies in,Austria
    Bern,lies in,Switzerland
    Garda,lies in,Italy
    Ortler,lies in,Italy
    Italy,has capital,Rome
    Austria,has capital,Vienna
    Italy,shares a border with,Austria
    Italy,shares a border with,Switzerland
    Austria,shares a border with,Switzerland
    Adige,passes through,Italy
    Inn,passes through,Austria
    Inn,passes through,Switzerland
  one hop:
    which cities are in austria: Graz; Vienna
    what lakes are in italy: Garda
    where is graz: Austria
    what country is turin in: Italy
    which countries border switzerland: Italy; Austria
    what rivers are in switzerland: Inn
    which countries does the inn river run through: Austria; Switzerland
    name the mountains of italy: Ortler
    vienna is the capital of which country: Austria
    give me the neighboring countries of austria: Italy; Switzerland
  two hops:
    what is the capital of the country that graz is in: Vienna
    which rivers flow through countries bordering italy: Inn
  attribute:
    how long is the adige: "410"
    how many people live in turin: "848000"
    what's the population of the capital of austria: "1920000"
    how high is the ortler: "3905"
    how large is malta: "316"
    what is the area of lake garda: "370"
  count:
    how many cities does italy have: "3"
    how many countries border malta: "0"
    how many rivers are there in austria: "1"
  yes or no:
    is bern in austria: "no"
    does switzerland border italy: "yes"
    is verona the capital of italy: "no"
  no answer:
    what is the capital of switzerland: ~
    what is the capital of slovenia: ~
    how deep is garda: ~
    what language is spoken in bern: ~
    who is the mayor of rome: ~
    what is the area of graz: ~
  beyond paths:
    what are the big cities in italy: ~
    which coastal countries border austria: ~
    what is the longest river in austria: ~
    what is the population density of malta: ~
repos:
  facts: |
    webshop,depends_on,payments-sdk
    webshop,depends_on,auth-lib
    payments-sdk,depends_on,http-core
    auth-lib,depends_on,http-core
    webshop,language,TypeScript
    http-core,language,Rust
    auth-lib,language,Go
    http-core,license,MIT
    auth-lib,license,Apache-2.0
    dana,maintains,http-core
    dana,maintains,auth-lib
    omar,maintains,webshop
    BUG-17,filed_against,auth-lib
    BUG-18,filed_against,webshop
    BUG-17,assigned_to,dana
    BUG-17,reported_by,omar
    BUG-18,reported_by,lin
    BUG-17,status,open
    BUG-18,status,closed
  one hop:
    What does webshop depend on?: payments-sdk; auth-lib
    Which packages depend on http-core?: payments-sdk; auth-lib
    What are the dependencies of auth-lib?: http-core
    What language is http-core written in?: Rust
    Who is the maintainer of webshop?: omar
    who reported BUG-18: lin
    What's the status of BUG-17?: open
    Which bugs are assigned to dana?: BUG-17
    Under which license is auth-lib released?: Apache-2.0
  two hops:
    Who maintains the package that BUG-18 is filed against?: omar
    What license does the dependency of payments-sdk have?: MIT
    Which languages are the packages dana maintains written in?: Rust; Go
  count:
    How many packages does dana maintain?: "2"
    How many dependencies does webshop have?: "2"
  yes or no:
    Does http-core depend on webshop?: "no"
    Is BUG-17 assigned to dana?: "yes"
    Did lin report BUG-17?: "no"
  no answer:
    What does http-core depend on?: ~
    Who is BUG-18 assigned to?: ~
    Who reported BUG-19?: ~
    What version is auth-lib?: ~
    What license does webshop use?: ~
    Who fixed BUG-18?: ~
    How many stars does http-core have?: ~
    What is the priority of BUG-17?: ~
  beyond paths:
    Which critical bugs are filed against auth-lib?: ~
    Which package has the most dependencies?: ~
kin:
  facts: |
    Edith Hale,mother of,Tom Hale
    Edith Hale,mother of,Rosa Hale
    Carl Hale,father of,Tom Hale
    Tom Hale,father of,Nell Hale
    Carl Hale,spouse,Edith Hale
    Tom Hale,spouse,Ida Finch
    Tom Hale,place of birth,York
    Ida Finch,place of birth,Cork
    Edith Hale,place of birth,Leeds
    Carl Hale,place of death,York
    Tom Hale,date of birth,1950-04-02
    Carl Hale,date of death,1988-11-30
    Tom Hale,occupation,carpenter
    Ida Finch,occupation,nurse
    Rosa Hale,occupation,nurse
    Ida Finch,employer,City Hospital
    Rosa Hale,educated at,Durham University
    Ida Finch,country of citizenship,Ireland
  one hop:
    Who is Tom Hale's mother?: Edith Hale
    Who is Ida Finch married to?: Tom Hale
    When was Tom Hale born?: "1950-04-02"
    Where was Tom Hale born?: York
    Where did Carl Hale die?: York
    When did Carl Hale die?: "1988-11-30"
    What does Ida Finch do for a living?: nurse
    Who does Ida Finch work for?: City Hospital
    What is Ida Finch's nationality?: Ireland
    Who are Edith Hale's children?: Tom Hale; Rosa Hale
    Where did Rosa Hale go to university?: Durham University
  two hops:
    Where was Tom Hale's wife born?: Cork
    What is the occupation of Nell Hale's father?: carpenter
    Who is the mother of the father of Nell Hale?: Edith Hale
  count:
    How many children does Edith Hale have?: "2"
  yes or no:
    Is Rosa Hale a nurse?: "yes"
    Is Tom Hale a nurse?: "no"
    Are Tom Hale and Ida Finch married?: "yes"
    Was Ida Finch born in York?: "no"
    Is Tom Hale the father of Carl Hale?: "no"
  no answer:
    Where was Carl Hale born?: ~
    When was Ida Finch born?: ~
    Where did Edith Hale die?: ~
    Who is Carl Hale's father?: ~
    Who is Nell Hale's mother?: ~
    Where did Ida Finch study?: ~
    What is Tom Hale's religion?: ~
    Where does Rosa Hale live?: ~
    Who is Tom Hale's uncle?: ~
    How did Carl Hale die?: ~
    Where was Nell Hale's husband born?: ~
    When did Tom Hale marry?: ~
  beyond paths:
    Who is Tom Hale's ex-wife?: ~
    Who is Edith Hale's eldest child?: ~
