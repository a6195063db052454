# Held-out graphs with every kind of question, written before the retriever was tuned. Model-written.
airline:
  nodes: |
    KL204|flight|Departure time: 08:15. Duration: 95 min
    KL377|flight|Departure time: 13:40. Duration: 170 min
    NX12|flight|Departure time: 19:05. Duration: 60 min
    Schiphol|airport|Code: AMS. Runways: 6
    Fiumicino|airport|Code: FCO. Runways: 4
    Kastrup|airport|Code: CPH. Runways: 3
    Blue Tulip|airline|Founded: 1961
    Nordex Air|airline|Founded: 2004
    A320|aircraft|Seats: 180. Range: 6100 km
    E190|aircraft|Seats: 100. Range: 4500 km
    Hana Vogel|pilot|Flight hours: 8200
    Piet Smit|pilot|Flight hours: 3100
  facts: |
    KL204,departs from,Schiphol
    KL204,arrives at,Kastrup
    KL377,departs from,Schiphol
    KL377,arrives at,Fiumicino
    NX12,departs from,Kastrup
    NX12,arrives at,Schiphol
    KL204,operated by,Blue Tulip
    KL377,operated by,Blue Tulip
    NX12,operated by,Nordex Air
    KL204,flown with,E190
    KL377,flown with,A320
    Hana Vogel,captain of,KL377
    Piet Smit,captain of,NX12
    Blue Tulip,hub,Schiphol
  one hop:
    Which flights leave from Schiphol?: KL204; KL377
    Where does KL377 land?: Fiumicino
    Which airline operates NX12?: Nordex Air
    What aircraft is used on KL204?: E190
    Who is the captain of flight KL377?: Hana Vogel
    What's the hub of Blue Tulip?: Schiphol
  two hops:
    Which airlines fly to Fiumicino?: Blue Tulip
    Where does the flight captained by Piet Smit depart from?: Kastrup
    Which flight departs from Schiphol and arrives at Kastrup?: KL204
  attribute:
    How many seats does the A320 have?: "180"
    When was Nordex Air founded?: "2004"
    What time does KL204 depart?: "08:15"
    How long is flight KL377?: 170 min
    What is the code of the airport where NX12 arrives?: AMS
  count:
    How many flights does Blue Tulip operate?: "2"
    How many flights depart from Fiumicino?: "0"
    How many airports are there?: "3"
  yes or no:
    Does KL204 arrive at Fiumicino?: "no"
    Is NX12 operated by Nordex Air?: "yes"
    Is Piet Smit the captain of KL377?: "no"
  no answer:
    Who is the captain of KL204?: ~
    What is the hub of Nordex Air?: ~
    How much is a ticket for KL377?: ~
    Which gate does NX12 use?: ~
    Where does KL205 go?: ~
  beyond paths:
    Which morning flights depart from Schiphol?: ~
    Which airport has the fewest runways?: ~
    Which flights are longer than two hours?: ~
    Is KL204 delayed?: ~
museum:
  facts: |
    The Red Boat,creator,Lise Maron
    Winter Orchard,creator,Lise Maron
    Iron Dancer,creator,Otto Reyl
    Salt Marsh,creator,Ana Prieto
    The Red Boat,material used,oil paint
    Iron Dancer,material used,bronze
    The Red Boat,inception,1902
    Winter Orchard,inception,1911
    The Red Boat,collection,Harbor Museum
    Iron Dancer,collection,Harbor Museum
    Winter Orchard,collection,Galerie Nord
    Harbor Museum,located in,Ghent
    Galerie Nord,located in,Lille
    Lise Maron,movement,Fauvism
    Otto Reyl,movement,Cubism
    Ana Prieto,student of,Lise Maron
    Otto Reyl,influenced by,Lise Maron
    Jon Asker,donated,Iron Dancer
  one hop:
    Who painted The Red Boat?: Lise Maron
    What works did Lise Maron create?: The Red Boat; Winter Orchard
    What is Iron Dancer made of?: bronze
    Which museum holds Winter Orchard?: Galerie Nord
    Who was Ana Prieto's teacher?: Lise Maron
    Whom did Lise Maron influence?: Otto Reyl
    What art movement does Otto Reyl belong to?: Cubism
    When was Winter Orchard made?: "1911"
  two hops:
    In which city is the collection that has Iron Dancer?: Ghent
    Which movement did the creator of Winter Orchard follow?: Fauvism
    Who created the work that Jon Asker donated?: Otto Reyl
  count:
    How many works are in the Harbor Museum collection?: "2"
    How many pieces did Otto Reyl create?: "1"
  yes or no:
    Did Ana Prieto create Iron Dancer?: "no"
    Is Galerie Nord located in Lille?: "yes"
    Was Lise Maron influenced by Otto Reyl?: "no"
  structure:
    What do The Red Boat and Iron Dancer have in common?: Harbor Museum
    What is the shortest path between Jon Asker and Cubism?: Jon Asker → Iron Dancer → Otto Reyl → Cubism
  no answer:
    Who donated The Red Boat?: ~
    Who influenced Lise Maron?: ~
    When was Iron Dancer made?: ~
    How much is Salt Marsh worth?: ~
    Where was Otto Reyl born?: ~
    Who restored Winter Orchard?: ~
    Who created The Blue Boat?: ~
  beyond paths:
    What is Lise Maron's earliest work?: ~
    Which sculptures did Lise Maron create before 1905?: ~
    Which stolen works were in the Harbor Museum?: ~
league:
  facts: |
    Kai Dorn,PLAYS_FOR,Red Foxes
    Luca Bell,PLAYS_FOR,Red Foxes
    Sam Ibe,PLAYS_FOR,Red Foxes
    Teo Marsh,PLAYS_FOR,Bay Sharks
    Kai Dorn,POSITION,goalkeeper
    Luca Bell,POSITION,striker
    Teo Marsh,POSITION,striker
    Vera Lund,COACHES,Red Foxes
    Hugo Stein,COACHES,Bay Sharks
    Red Foxes,HOME_STADIUM,Elm Park
    Bay Sharks,HOME_STADIUM,Pier Arena
    Elm Park,CAPACITY,18000
    Elm Park,IN_CITY,Derwick
    Red Foxes,DEFEATED,Bay Sharks
    Volt Energy,SPONSORS,Bay Sharks
    Luca Bell,NATIONALITY,Italy
    Sam Ibe,NATIONALITY,Nigeria
  one hop:
    what team is kai dorn on: Red Foxes
    Who's the coach of the Bay Sharks?: Hugo Stein
    Name the players of the Red Foxes.: Kai Dorn; Luca Bell; Sam Ibe
    What position does Teo Marsh play?: striker
    Who beat the Bay Sharks?: Red Foxes
    Where is Sam Ibe from?: Nigeria
    Which company sponsors Bay Sharks?: Volt Energy
  two hops:
    Who coaches Teo Marsh's team?: Hugo Stein
    Which strikers play for the Red Foxes?: Luca Bell
    What is the capacity of the Red Foxes' stadium?: "18000"
    Who are Kai Dorn's teammates?: Luca Bell; Sam Ibe
  count:
    How many players do the Red Foxes have?: "3"
    How many strikers play for the Bay Sharks?: "1"
  yes or no:
    Does Sam Ibe play for the Bay Sharks?: "no"
    Did the Bay Sharks defeat the Red Foxes?: "no"
    Is Kai Dorn a goalkeeper?: "yes"
    Does Vera Lund coach the Red Foxes?: "yes"
  no answer:
    Who sponsors the Red Foxes?: ~
    Who defeated the Red Foxes?: ~
    What position does Sam Ibe play?: ~
    How many goals has Luca Bell scored?: ~
    Who owns the Bay Sharks?: ~
    How old is Kai Dorn?: ~
    Who is the captain of the Red Foxes?: ~
  beyond paths:
    Which injured players play for the Red Foxes?: ~
    Who used to coach the Bay Sharks?: ~
    ¿Quién entrena a los Red Foxes?: ~
banking:
  nodes: |
    Mona Reyes|client|Risk rating: low. Joined: 2016-05-01
    Felix Adler|client|Risk rating: high. Joined: 2022-09-12
    Tern Holdings|company|Sector: logistics
    AC-100|account|Balance: 5400. Currency: EUR
    AC-200|account|Balance: 120. Currency: USD
    AC-300|account|Balance: 98000. Currency: EUR
    North Branch|branch|City: Malmo
    Dock Branch|branch|City: Kiel
  facts: |
    Mona Reyes,owns,AC-100
    Felix Adler,owns,AC-200
    Tern Holdings,owns,AC-300
    Felix Adler,is director of,Tern Holdings
    AC-100,sent money to,AC-200
    AC-200,sent money to,AC-300
    AC-100,opened at,North Branch
    AC-200,opened at,Dock Branch
    AC-300,opened at,Dock Branch
  one hop:
    Who is the owner of AC-300?: Tern Holdings
    Which accounts received money from AC-100?: AC-200
    Which account sent money to AC-200?: AC-100
    At which branch was account AC-100 opened?: North Branch
    Which company does Felix Adler direct?: Tern Holdings
  two hops:
    Who owns the account that AC-200 sent money to?: Tern Holdings
    Which clients have an account at Dock Branch?: Felix Adler
  attribute:
    What is the balance of AC-200?: "120"
    What's the balance of Mona Reyes's account?: "5400"
    What currency is AC-300 in?: EUR
    When did Felix Adler join?: "2022-09-12"
    What sector is Tern Holdings in?: logistics
  count:
    How many accounts were opened at Dock Branch?: "2"
  yes or no:
    Did AC-300 send money to AC-200?: "no"
    Does Mona Reyes own AC-100?: "yes"
  structure:
    How is Mona Reyes connected to AC-200?: Mona Reyes → AC-100 → AC-200
  no answer:
    Who sent money to AC-100?: ~
    Who owns AC-400?: ~
    What is the interest rate of AC-100?: ~
    Who manages North Branch?: ~
    When was AC-100 opened?: ~
  beyond paths:
    How much money did AC-100 send to AC-200?: ~
    Which accounts at Dock Branch are in euros?: ~
    Which clients are high risk?: ~
    What is the average balance at Dock Branch?: ~
recipes:
  facts: |
    pad thai,has ingredient,rice noodles
    pad thai,has ingredient,peanuts
    pad thai,has ingredient,egg
    carbonara,has ingredient,spaghetti
    carbonara,has ingredient,egg
    satay,has ingredient,peanuts
    pad thai,cuisine,thai
    carbonara,cuisine,italian
    pad thai,cooking time,25 minutes
    carbonara,cooking time,20 minutes
    carbonara,pairs well with,frascati
    tofu,substitute for,egg
    peanuts,rich in,protein
    spaghetti,made from,durum wheat
    marco,wrote recipe,carbonara
  one hop:
    what ingredients do i need for carbonara: spaghetti; egg
    which dishes contain peanuts: pad thai; satay
    what cuisine is carbonara: italian
    how long does pad thai take to cook: 25 minutes
    what can i use instead of egg: tofu
    what wine goes with carbonara: frascati
    what is spaghetti made of: durum wheat
  two hops:
    which dishes have both egg and peanuts: pad thai
    which ingredient of pad thai is rich in protein: peanuts
    which italian dishes contain egg: carbonara
  count:
    how many ingredients are in pad thai: "3"
  yes or no:
    does satay contain egg: "no"
    is there egg in carbonara: "yes"
    does pad thai have peanuts: "yes"
  no answer:
    how many calories are in carbonara: ~
    what cuisine is satay: ~
    who invented pad thai: ~
    what are the ingredients of lasagna: ~
    what is a substitute for peanuts: ~
  beyond paths:
    which dishes are without egg: ~
    which vegan dishes contain peanuts: ~
    how much egg is in carbonara: ~
