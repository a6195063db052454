# Small graphs of fields that the retriever's training lacks, with questions as people type them. Model-written.
# Never used to choose a setting: dev.yaml is for that. A question that ends its line with ~ has no answer in the graph.
shipping:
  facts: |
    Aurora Star,captained_by,Ingrid Holm
    Blue Heron,captained_by,Mateo Ruiz
    Cape Finch,captained_by,Yusuf Demir
    Aurora Star,owned_by,Nordhav Lines
    Blue Heron,owned_by,Pacifica Freight
    Cape Finch,owned_by,Nordhav Lines
    Aurora Star,docked_at,Rotterdam
    Blue Heron,docked_at,Valparaiso
    Cape Finch,docked_at,Izmir
    Aurora Star,carries,timber
    Blue Heron,carries,copper
    Cape Finch,carries,wheat
    Aurora Star,built_in,2009
    Blue Heron,built_in,2015
    Nordhav Lines,headquartered_in,Bergen
    Pacifica Freight,headquartered_in,Lima
    Rotterdam,in_country,Netherlands
    Valparaiso,in_country,Chile
    Izmir,in_country,Turkey
    Nordhav Lines,insured_by,Gard Mutual
    Pacifica Freight,insured_by,Andes Seguros
    Ingrid Holm,lives_in,Tromso
    Mateo Ruiz,lives_in,Callao
  one hop:
    who's the captain of the aurora star?: Ingrid Holm
    Which ship does Mateo Ruiz command?: Blue Heron
    what is cape finch carrying: wheat
    Who owns Blue Heron?: Pacifica Freight
    which ships belong to nordhav lines: Aurora Star; Cape Finch
    where is the blue heron docked right now?: Valparaiso
    When was Aurora Star built?: "2009"
    which vessel has copper on board: Blue Heron
    Pacifica Freight's insurer?: Andes Seguros
    what country is izmir in: Turkey
    Where is Nordhav Lines based?: Bergen
  two hops:
    Where does the captain of Aurora Star live?: Tromso
    who insures the company that owns cape finch: Gard Mutual
    What cargo is on Yusuf Demir's ship?: wheat
    in which country is the blue heron docked?: Chile
    who captains the ship carrying timber: Ingrid Holm
    Where is Blue Heron's owner headquartered?: Lima
    Who owns the ship docked in Rotterdam?: Nordhav Lines
    what year was the ship mateo ruiz captains built: "2015"
    Which ship is owned by the company headquartered in Lima?: Blue Heron
    what does the ship docked at valparaiso carry: copper
  no answer:
    How fast is the Aurora Star?: ~
    where does yusuf demir live: ~
    What is the population of Bergen?: ~
    Who is the captain of the Red Kestrel?: ~
    who founded pacifica freight: ~
horse racing:
  facts: |
    Thunder Lane,trainedBy,Moira Quinn
    Silver Comet,trainedBy,Hugo Brandt
    Night Parade,trainedBy,Moira Quinn
    Thunder Lane,riddenBy,Danny Walsh
    Silver Comet,riddenBy,Aiko Mori
    Night Parade,riddenBy,Leon Petit
    Thunder Lane,sire,Old Glory
    Silver Comet,sire,Desert King
    Old Glory,sire,Iron Duke
    Thunder Lane,stabledAt,Ashgrove Farm
    Silver Comet,stabledAt,Millbrook Yard
    Ashgrove Farm,locatedIn,Kildare
    Millbrook Yard,locatedIn,Newmarket
    Thunder Lane,wonRace,Autumn Cup
    Silver Comet,wonRace,Harbour Stakes
    Autumn Cup,heldAt,Leopardstown
    Harbour Stakes,heldAt,Goodwood
    Autumn Cup,sponsoredBy,Brennan Bank
    Harbour Stakes,sponsoredBy,Tidal Energy
    Danny Walsh,nationality,Irish
    Aiko Mori,nationality,Japanese
    Thunder Lane,coatColour,chestnut
    Silver Comet,coatColour,grey
  one hop:
    Who trains Silver Comet?: Hugo Brandt
    which horses does moira quinn train: Thunder Lane; Night Parade
    who rides night parade: Leon Petit
    Who is Thunder Lane's jockey?: Danny Walsh
    what colour is silver comet?: grey
    Which horse won the Harbour Stakes?: Silver Comet
    where's the autumn cup held: Leopardstown
    Who sponsors the Autumn Cup?: Brennan Bank
    who is the sire of old glory: Iron Duke
    Where is Aiko Mori from?: Japanese
    what race did thunder lane win: Autumn Cup
  two hops:
    Who trained the winner of the Autumn Cup?: Moira Quinn
    what nationality is silver comet's rider: Japanese
    Who is the sire of Thunder Lane's sire?: Iron Duke
    who sponsored the race that silver comet won?: Tidal Energy
    Where is the horse Danny Walsh rides stabled?: Ashgrove Farm
    who rides the horse trained by hugo brandt: Aiko Mori
    In which town is Silver Comet's stable?: Newmarket
    which horse won the race held at goodwood: Silver Comet
    Who is the trainer of the chestnut horse?: Moira Quinn
    what colour is the horse that aiko mori rides: grey
  no answer:
    How old is Thunder Lane?: ~
    which race did night parade win: ~
    Who is Moira Quinn married to?: ~
    who trains golden arrow: ~
    What is the prize money of the Harbour Stakes?: ~
lettings:
  facts: |
    Priya Nair,rents,Maple Flat
    Tom Becker,rents,Harbour Loft
    Sofia Lind,rents,Garden Studio
    Maple Flat,is located in,Northside
    Harbour Loft,is located in,Docklands
    Garden Studio,is located in,Northside
    Gerald Fox,is the landlord of,Maple Flat
    Gerald Fox,is the landlord of,Garden Studio
    Nadia Karim,is the landlord of,Harbour Loft
    Maple Flat,is managed by,Keystone Lettings
    Harbour Loft,is managed by,Urban Nest
    Maple Flat,has monthly rent,950 euros
    Harbour Loft,has monthly rent,1400 euros
    Garden Studio,has monthly rent,700 euros
    Maple Flat,is heated by,gas boiler
    Harbour Loft,is heated by,heat pump
    Priya Nair,works for,City Hospital
    Tom Becker,works for,Orbit Media
    Keystone Lettings,was founded by,Alan Reeve
    Urban Nest,was founded by,Bea Santos
    Northside,is served by,Green Line
    Docklands,is served by,River Ferry
  one hop:
    who rents the harbour loft?: Tom Becker
    What does Sofia Lind rent?: Garden Studio
    Who is Maple Flat's landlord?: Gerald Fox
    which properties are in northside: Maple Flat; Garden Studio
    how much is the rent for garden studio: 700 euros
    Which agency manages Harbour Loft?: Urban Nest
    how is maple flat heated?: gas boiler
    who is tom becker's employer: Orbit Media
    Who started Urban Nest?: Bea Santos
    Who's the tenant of Maple Flat?: Priya Nair
    what neighbourhood is harbour loft in: Docklands
  two hops:
    Who is the landlord of the flat that Tom Becker rents?: Nadia Karim
    where does the person renting maple flat work: City Hospital
    Who founded the agency that manages Maple Flat?: Alan Reeve
    who is priya nair's landlord?: Gerald Fox
    Which area is the place Sofia Lind rents in?: Northside
    what's the monthly rent of the property managed by urban nest: 1400 euros
    Who rents the flat with the heat pump?: Tom Becker
    which line serves the area where maple flat is located: Green Line
    Who manages the property in Docklands?: Urban Nest
    who rents from nadia karim: Tom Becker
  no answer:
    What is the floor area of Maple Flat?: ~
    who manages garden studio: ~
    Where was Gerald Fox born?: ~
    what is tom becker's phone number: ~
    Who rents Willow Cottage?: ~
newsroom:
  facts: |
    Lena Vogt,WROTE,Flood Warning
    Sam Adeyemi,WROTE,Budget Showdown
    Sam Adeyemi,WROTE,Quiet Strike
    Rosa Marin,WROTE,Last Orchard
    Carl Jensen,EDITED,Flood Warning
    Mina Park,EDITED,Budget Showdown
    Mina Park,EDITED,Last Orchard
    Flood Warning,PUBLISHED_IN,Daily Courier
    Budget Showdown,PUBLISHED_IN,Evening Ledger
    Last Orchard,PUBLISHED_IN,Weekend Review
    Flood Warning,QUOTES,Otto Kranz
    Budget Showdown,QUOTES,Helen Boyd
    Flood Warning,PHOTOS_BY,Ivan Sokol
    Last Orchard,PHOTOS_BY,Tess Young
    Daily Courier,OWNED_BY,Meridian Group
    Evening Ledger,OWNED_BY,Falk Holdings
    Lena Vogt,COVERS,climate
    Sam Adeyemi,COVERS,politics
    Rosa Marin,COVERS,farming
    Lena Vogt,REPORTS_TO,Carl Jensen
    Sam Adeyemi,REPORTS_TO,Mina Park
    Mina Park,REPORTS_TO,Walter Grey
    Otto Kranz,JOB_TITLE,hydrologist
    Helen Boyd,JOB_TITLE,finance minister
  one hop:
    who wrote last orchard: Rosa Marin
    What articles has Sam Adeyemi written?: Budget Showdown; Quiet Strike
    Who was the editor of Flood Warning?: Carl Jensen
    which paper ran budget showdown?: Evening Ledger
    who took the pictures for last orchard: Tess Young
    Who is quoted in Budget Showdown?: Helen Boyd
    who covers politics: Sam Adeyemi
    Who is Lena Vogt's boss?: Carl Jensen
    who reports to mina park?: Sam Adeyemi
    what does otto kranz do: hydrologist
    What does Falk Holdings own?: Evening Ledger
  two hops:
    Who owns the newspaper that published Flood Warning?: Meridian Group
    what does the author of last orchard cover: farming
    Who edited Lena Vogt's article?: Carl Jensen
    who is sam adeyemi's boss's boss: Walter Grey
    What is the job of the person quoted in Budget Showdown?: finance minister
    who wrote the story that quotes otto kranz?: Lena Vogt
    Where was the piece by Rosa Marin published?: Weekend Review
    who does the writer of quiet strike report to: Mina Park
    Who was the photographer for the article in the Daily Courier?: Ivan Sokol
    what did the reporter covering climate write: Flood Warning
  no answer:
    Who edited Quiet Strike?: ~
    what is the circulation of the daily courier: ~
    Where does Rosa Marin live?: ~
    who translated flood warning: ~
    Which award did Ivan Sokol win?: ~
archaeology:
  facts: |
    Bronze Mirror,found at,Tell Harim
    Jade Mask,found at,Cerro Alto
    Ivory Comb,found at,Tell Harim
    Runic Sword,found at,Vestby Mound
    Bronze Mirror,period,Iron Age
    Jade Mask,period,Classic Maya
    Runic Sword,period,Viking Age
    Bronze Mirror,kept in,Levant Museum
    Jade Mask,kept in,Museo del Sol
    Runic Sword,kept in,Fjord Gallery
    Amira Haddad,excavated,Tell Harim
    Luis Ortega,excavated,Cerro Alto
    Karin Dahl,excavated,Vestby Mound
    Tell Harim,country,Jordan
    Cerro Alto,country,Guatemala
    Vestby Mound,country,Norway
    Amira Haddad,affiliation,Yarmouk University
    Luis Ortega,affiliation,Tulane
    Beck Foundation,funds,Amira Haddad
    Heritage Trust,funds,Karin Dahl
    Paul Reiter,restored,Jade Mask
    Nora Flynn,restored,Runic Sword
    Levant Museum,city,Amman
    Fjord Gallery,city,Stavanger
  one hop:
    Where was the jade mask discovered?: Cerro Alto
    what was found at tell harim: Bronze Mirror; Ivory Comb
    Which period is the Runic Sword from?: Viking Age
    who dug up cerro alto: Luis Ortega
    Which museum has the Bronze Mirror?: Levant Museum
    which site did karin dahl excavate?: Vestby Mound
    who pays for amira haddad's work: Beck Foundation
    Who did the restoration of the Jade Mask?: Paul Reiter
    vestby mound is in which country: Norway
    What university is Luis Ortega affiliated with?: Tulane
    who is funded by the heritage trust: Karin Dahl
  two hops:
    In what country was the Ivory Comb found?: Jordan
    who excavated the site where the runic sword was found: Karin Dahl
    Which city is the Bronze Mirror kept in?: Amman
    who funds the excavator of vestby mound?: Heritage Trust
    Where is the object that Nora Flynn restored kept?: Fjord Gallery
    what was found at the site luis ortega excavated: Jade Mask
    Who restored the Viking Age artefact?: Nora Flynn
    which country did amira haddad excavate in: Jordan
    What's the affiliation of the archaeologist who excavated Tell Harim?: Yarmouk University
    what period does the item in museo del sol date from: Classic Maya
  no answer:
    How much does the Jade Mask weigh?: ~
    who restored the ivory comb: ~
    What is the capital of Jordan?: ~
    where was the golden chalice found: ~
    Who is the director of the Levant Museum?: ~
video games:
  facts: |
    Star Drifter,developer,Pixel Forge
    Moss Hollow,developer,Tiny Owl
    Iron Siege,developer,Pixel Forge
    Star Drifter,publisher,Bigwave
    Moss Hollow,publisher,Lantern Interactive
    Star Drifter,platform,PlayStation 5
    Moss Hollow,platform,Switch
    Iron Siege,platform,PC
    Star Drifter,engine,Unreal
    Moss Hollow,engine,Godot
    Star Drifter,genre,space shooter
    Moss Hollow,genre,puzzle
    Iron Siege,genre,strategy
    Star Drifter,release_year,2021
    Moss Hollow,release_year,2023
    Star Drifter,protagonist,Captain Vega
    Moss Hollow,protagonist,Fern
    Captain Vega,voiced_by,Jill Okoro
    Fern,voiced_by,Ben Sato
    Pixel Forge,studio_location,Montreal
    Tiny Owl,studio_location,Malmo
    Pixel Forge,founder,Remy Caron
    Tiny Owl,founder,Ebba Strand
  one hop:
    who made moss hollow: Tiny Owl
    Which games did Pixel Forge develop?: Star Drifter; Iron Siege
    what can i play iron siege on?: PC
    What engine does Star Drifter use?: Unreal
    when did moss hollow come out: "2023"
    Who published Star Drifter?: Bigwave
    what kind of game is iron siege: strategy
    Who's the main character in Moss Hollow?: Fern
    who voices captain vega: Jill Okoro
    Where is Tiny Owl?: Malmo
    which studio did remy caron found: Pixel Forge
  two hops:
    Who founded the studio that developed Moss Hollow?: Ebba Strand
    where is iron siege's developer located: Montreal
    Who voices the protagonist of Star Drifter?: Jill Okoro
    what genre is the game published by bigwave?: space shooter
    Which engine does Tiny Owl's game run on?: Godot
    who publishes the puzzle game: Lantern Interactive
    Which game has a protagonist voiced by Ben Sato?: Moss Hollow
    what games were developed by the studio in montreal: Star Drifter; Iron Siege
    When was the game built with Godot released?: "2023"
    who developed the game on switch: Tiny Owl
  no answer:
    How much does Moss Hollow cost?: ~
    who published iron siege: ~
    Who composed the music for Star Drifter?: ~
    what is the age rating of star drifter: ~
    Who developed Crystal Quest?: ~
wedding:
  facts: |
    Emma Ross,is_engaged_to,Noah Klein
    Zara Ali,is_maid_of_honour_for,Emma Ross
    Felix Wu,is_best_man_for,Noah Klein
    Zara Ali,sits_at,Rose Table
    Felix Wu,sits_at,Ivy Table
    Greta Ross,sits_at,Rose Table
    Greta Ross,mother_of,Emma Ross
    David Klein,father_of,Noah Klein
    Zara Ali,ordered,risotto
    Felix Wu,ordered,salmon
    Greta Ross,ordered,lamb
    Zara Ali,stays_at,Lakeside Inn
    Felix Wu,stays_at,Hotel Bristol
    Marco,waits_on,Rose Table
    Lucy,waits_on,Ivy Table
    Rose Table,decorated_with,peonies
    Ivy Table,decorated_with,candles
    Bloom Brothers,supplies,peonies
    Wick Works,supplies,candles
    Felix Wu,allergic_to,peanuts
  one hop:
    who is noah klein engaged to?: Emma Ross
    Who's Noah's best man?: Felix Wu
    who is sitting at the rose table: Zara Ali; Greta Ross
    Where is Felix Wu seated?: Ivy Table
    what did greta ross order: lamb
    Who is Emma's mum?: Greta Ross
    which hotel is zara staying in: Lakeside Inn
    Who is the waiter for the Ivy Table?: Lucy
    where do the peonies come from: Bloom Brothers
    Does anyone have a peanut allergy, and who?: Felix Wu
    who ordered the salmon?: Felix Wu
  two hops:
    What did Emma Ross's mother order?: lamb
    where is noah klein's best man staying: Hotel Bristol
    Who waits on the table where Zara Ali sits?: Marco
    who supplies the decorations of the ivy table: Wick Works
    Who is the father of Emma Ross's fiance?: David Klein
    what is the guest who ordered salmon allergic to?: peanuts
    Which table does the maid of honour of Emma Ross sit at?: Rose Table
    what is felix wu's table decorated with: candles
    Who sits at the table that Lucy waits on?: Felix Wu
    what did the person staying at lakeside inn order: risotto
  no answer:
    What did David Klein order?: ~
    what car does felix wu drive: ~
    When is Emma Ross's birthday?: ~
    where does oliver stone sit: ~
    Who is Zara Ali's brother?: ~
fire service:
  facts: |
    Engine 7,stationed at,Hill Street Station
    Ladder 3,stationed at,Bay Road Station
    Rescue 9,stationed at,Hill Street Station
    Joe Brennan,drives,Engine 7
    Kim Larsen,drives,Ladder 3
    Ana Sousa,commands,Hill Street Station
    Ray Mitchell,commands,Bay Road Station
    Engine 7,responded to,Mill Fire
    Ladder 3,responded to,Tower Blaze
    Rescue 9,responded to,Canal Crash
    Mill Fire,caused by,faulty wiring
    Tower Blaze,caused by,arson
    Canal Crash,caused by,black ice
    Mill Fire,investigated by,Dana Cole
    Tower Blaze,investigated by,Omar Aziz
    Hill Street Station,protects,Old Town
    Bay Road Station,protects,Marina
    Joe Brennan,certified in,first aid
    Kim Larsen,certified in,rope rescue
    Joe Brennan,rank,lieutenant
    Kim Larsen,rank,sergeant
    Engine 7,manufacturer,Pierce
    Ladder 3,manufacturer,Magirus
  one hop:
    Where is Ladder 3 stationed?: Bay Road Station
    who's the driver of engine 7: Joe Brennan
    Who is in charge of Bay Road Station?: Ray Mitchell
    what started the tower blaze?: arson
    which vehicle went to the canal crash: Rescue 9
    Who looked into the Mill Fire?: Dana Cole
    what is kim larsen's rank: sergeant
    Who makes Ladder 3?: Magirus
    which station covers old town: Hill Street Station
    What certification does Joe Brennan have?: first aid
    list the vehicles at hill street station: Engine 7; Rescue 9
  two hops:
    Who commands the station where Rescue 9 is stationed?: Ana Sousa
    what caused the fire that engine 7 responded to: faulty wiring
    What rank is the driver of Ladder 3?: sergeant
    who investigated the incident caused by arson?: Omar Aziz
    Who built the truck Joe Brennan drives?: Pierce
    which district does ray mitchell's station protect: Marina
    Who drove the vehicle that responded to the Tower Blaze?: Kim Larsen
    what is engine 7's driver certified in: first aid
    Where is Kim Larsen's truck based?: Bay Road Station
    what was the cause of the fire dana cole investigated: faulty wiring
  no answer:
    Who drives Rescue 9?: ~
    what is ana sousa's salary: ~
    When did the Mill Fire happen?: ~
    what colour is ladder 3: ~
    Who commands Airport Station?: ~
