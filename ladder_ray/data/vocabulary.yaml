# The built-in corpus: general things that a picture can show, in facets of rival descriptions.
#
#   sentence   what the encoder reads; {} is the phrase
#   bare       the same sentence without a phrase
#   holds      how a slice is named when its images have the attribute
#   lacks      how it is named when they do not
#   opposites  positive words for lacking a phrase, which go into `holds`. Each must be true of all that lack it
#   region     where the pixels must bear the phrase out, since an encoder sees a colour but not whose it is
#   background whether the phrases tell what is around the subject, so that another background may test them
#
#   has_a_measure  whether an audit measures this in the pixels instead. The phrases then serve `probe` and `watch`
#   names_a_lack  whether `lacks` can name a slice. An encoder takes a class's own parts for everyday things, as it
#              takes poles for wires, so the lack of a thing is a name only if the thing itself hurts another class
#
# After a change here or in nouns.txt, run scripts/embed_vocabulary.py.

- facet: colour
  names_a_lack: true
  region: centre
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [black, white, grey, brown, beige, red, orange, yellow, green, blue, purple, pink, dark-coloured,
    light-coloured, multicoloured]
  opposites: {dark-coloured: lighter in colour, light-coloured: darker in colour}

- facet: pattern
  names_a_lack: true
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [striped, spotted, plain, shiny, fluffy, smooth, wrinkled, transparent, patterned, hairy]

- facet: state
  names_a_lack: true
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [tiny, huge, young, old, wet, dirty, damaged, partly hidden, crumpled, rusty]
  opposites: {tiny: larger, huge: smaller, young: older, old: younger, wet: dry, dirty: cleaner, damaged: intact}

- facet: pose
  sentence: a photo of a subject {}
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [standing, sitting, lying down, sleeping, running, jumping, flying, swimming, eating, being held,
    facing the camera, facing away, upside down]

- facet: place
  sentence: a photo taken {}
  bare: a photo
  holds: taken {}
  lacks: not taken {}
  background: true
  phrases: [indoors, outdoors, in a forest, in a jungle, in a park, in a garden, on grass, in a field, on a farm,
    in the mountains, on a cliff, on rocks, in a cave, in a desert, on sand, on a beach, at sea, on a lake,
    by a river, in a swamp, underwater, in a swimming pool, in a harbour, in the snow, on ice, in the sky,
    in a city, on a street, on a highway, on a dirt road, on a bridge, on a railway, in a car park, at an airport,
    on a building site, in a factory, in a workshop, in a warehouse, in a shop, at a market, in a restaurant,
    in an office, in a classroom, in a library, in a museum, in a church, in a hospital, in a laboratory,
    in a kitchen, in a living room, in a bedroom, in a bathroom, in a garage, on a balcony, inside a vehicle,
    in a stadium, on a sports field, on a race track, in a gym, on a stage, at a party, in a playground, at a zoo,
    at a campsite, in a studio, in a meadow, in a savanna, in a vineyard, in an orchard, in a canyon, on a glacier,
    on a coral reef, in a pond, at a waterfall, on a mountain trail, in a village, in a suburb, in an alley,
    in a tunnel, at a station, at a petrol station, on a rooftop, in a backyard, on a porch, in a barn, in a stable,
    in a greenhouse, in an aquarium, in an animal shelter, in a cage, in a nest, in a tree, on a boat, in a hallway,
    in a basement, in a dining room, in a bar, in a hotel room, in a supermarket, in a showroom, at an exhibition,
    at a concert, at a wedding, on a red carpet, at a parade, on a ski slope, on a climbing wall, on a golf course,
    on a tennis court, on an ice rink, in a junkyard, in a ruin, in a cemetery, in space]

- facet: background
  names_a_lack: true
  region: edge
  background: true
  sentence: a photo with a {} background
  bare: a photo with a background
  holds: on a {} background
  lacks: not on a {} background
  phrases: [black, white, grey, brown, red, orange, yellow, green, blue, purple, pink]

- facet: texture
  background: true
  sentence: a photo with a {} background
  bare: a photo with a background
  holds: on a {} background
  lacks: not on a {} background
  phrases: [plain, cluttered, blurred, striped, chequered, textured]

- facet: light
  sentence: a photo taken {}
  bare: a photo
  holds: taken {}
  lacks: not taken {}
  phrases: [in daylight, at night, at sunset, in bright sunlight, in the shade, in dim light, with a flash,
    against the light, under a lamp, under fluorescent light, under coloured lights, by candlelight,
    with an infrared camera, at dusk, at dawn, by moonlight, by firelight, under street lights, under neon lights,
    under a spotlight, in studio lighting, in soft light, in harsh light, in dappled light, by a window,
    in the dark]

- facet: weather
  sentence: a photo taken {}
  bare: a photo
  holds: taken {}
  lacks: not taken {}
  phrases: [in clear weather, on a cloudy day, in the rain, in fog, in a storm, in falling snow, in smoke,
    in spring, in summer, in autumn, in winter]

- facet: viewpoint
  sentence: a photo taken {}
  bare: a photo
  holds: taken {}
  lacks: not taken {}
  phrases: [from close up, from far away, from the front, from the side, from behind, from above, from below,
    from the air, from a satellite, at a tilt, through a window, through a fence, in a mirror,
    through a microscope, with a fisheye lens, by a security camera, from ground level, from a corner, from inside,
    through bars, through a windscreen, through a telescope, through water, by a drone, by a webcam, by a dashcam,
    by a trail camera, from a screen]
  opposites: {from close up: from further away, from far away: from closer}

- facet: material
  sentence: a photo of something made of {}
  bare: a photo of something
  holds: showing something made of {}
  lacks: showing nothing made of {}
  phrases: [wood, metal, plastic, glass, stone, brick, concrete, paper, cardboard, cloth, wool, leather, rubber,
    clay, fur, feathers, straw, gold, silver, copper, steel, aluminium foil, porcelain, marble, ice, wax, foam,
    wicker, denim, silk, lace, rope, wire, beads, bone, chocolate, toy bricks]

- facet: style
  names_a_lack: true
  sentence: "{}"
  bare: a photo
  holds: that look like {}
  lacks: that do not look like {}
  phrases: [a colour photograph, a black and white photograph, a sepia photograph, an old film photograph,
    a product photograph, a selfie, a painting, a watercolour, a pencil sketch, a line drawing, a cartoon,
    a 3D rendering, a video game, pixel art, a sculpture, a toy, embroidery, a tattoo, graffiti, a logo, a poster,
    a diagram, a map, a screenshot, a scanned document, a collage, a photographic negative, a thermal image,
    an X-ray, an ultrasound scan, a microscope slide, an oil painting, an ink drawing, a child's drawing, a doodle,
    a comic, anime, clip art, an icon, an emoji, a silhouette, an engraving, a book illustration, digital art,
    a mosaic, stained glass, origami, a plush toy, a figurine, a scale model, a costume, a sticker, a stamp,
    a book cover, an advertisement, a stock photograph, an amateur snapshot, a passport photograph, a film still,
    a television broadcast, a satellite image, a chart, a blueprint, a CT scan, an MRI scan]

- facet: quality
  has_a_measure: true
  sentence: a photo that is {}
  bare: a photo
  holds: that are {}
  lacks: that are not {}
  phrases: [sharp, out of focus, blurred by motion, grainy, pixelated, heavily compressed, overexposed,
    underexposed, washed out, oversaturated, distorted, rotated, tightly cropped, scratched]
  opposites: {sharp: more blurred, out of focus: in focus}

- facet: overlay
  sentence: an image with {}
  bare: an image
  holds: with {}
  lacks: without {}
  phrases: [printed text, handwriting, a caption, a watermark, a logo, a timestamp, a letter in the corner, a barcode,
    an arrow, a drawn circle, a drawn line, a coloured square, a coloured dot, a grid, stripes, a scale bar,
    a black border, a white border, a coloured frame, dark corners, a black box, lens flare, glare, a reflection,
    a shadow, dust specks, ink marks, bubbles]

- facet: person
  names_a_lack: true
  sentence: a photo of {}
  bare: a photo
  holds: showing {}
  lacks: not showing {}
  phrases: [a man, a woman, a little boy, a little girl, a baby, an old man, an old woman, a couple, a family, a crowd]

- facet: activity
  sentence: a photo of someone {}
  bare: a photo
  holds: that are about {}
  lacks: that are not about {}
  phrases: [walking, running, jumping, falling, climbing, crouching, sitting, lying down, swimming, diving, surfing,
    rowing, fishing, skiing, skating, cycling, driving, riding a horse, dancing, singing, playing an instrument,
    playing a ball game, throwing, kicking, lifting weights, stretching, fighting, cooking, eating, drinking, reading,
    writing, typing, painting, sewing, cleaning, gardening, building, repairing something, shopping, talking,
    giving a speech, laughing, shouting, posing, waving, hugging, holding an animal, feeding an animal,
    carrying something, taking a photo, using a phone, sleeping]

- facet: part
  sentence: a close-up of {}
  bare: a photo
  holds: that are close-ups of {}
  lacks: that are not close-ups of {}
  phrases: [a head, a face, an eye, a nose, a mouth, teeth, an ear, a hand, a foot, a leg, a paw, a claw, a tail, a wing,
    a beak, a fin, horns, a shell, fur, feathers, scales, skin, a petal, a bud, a stem, a leaf, a trunk, roots, seeds,
    a wheel, a handle, a lid, a label, a button, a screen, a blade, a sole, a strap, a hinge, an engine]

- facet: framing
  sentence: a photo of {}
  bare: a photo
  holds: showing {}
  lacks: not showing {}
  phrases: [a single object, two objects, many objects, a pile of objects, objects in a row, a small object far away,
    an object that fills the frame, an object cut off by the frame, an object in a corner, an object in its packaging,
    an object in use, an object on a shelf, an object in a hand, an object behind something, the inside of something,
    an empty scene, a whole room, a wide landscape, a portrait, a whole body, a group of animals]

- facet: appearance
  sentence: a photo with {}
  bare: a photo
  holds: with {}
  lacks: without {}
  phrases: [a hand, a face, a smile, a beard, long hair,
    short hair, a bald head, make-up, glasses, sunglasses, a hat, a helmet, a face mask, a scarf, a necktie, a suit,
    a uniform, a dress, a coat, swimwear, gloves, jewellery, bare skin, a moustache, a fringe, curly hair,
    straight hair, a ponytail, braids, wrinkles, freckles, earrings, a necklace, a cap, a hood, a headscarf,
    a headband, headphones, a microphone, a backpack, a T-shirt, sportswear, an apron, an open mouth, closed eyes]
  opposites: {long hair: shorter hair, short hair: longer hair}

- facet: object
  sentence: a photo with {}
  bare: a photo
  holds: with {}
  lacks: without {}
  background: true
  phrases: [trees, leaves, branches, bushes, flowers, grass, moss, a potted plant, soil, mud, gravel, rocks, sand,
    water, waves, snow, clouds, blue sky, the sun, the horizon, hills, fire, a house, tall buildings, a wall,
    a fence, a door, a window, stairs, a roof, a road, a pavement, a road sign, a pole, power lines, a car, a truck,
    a bus, a bicycle, a motorcycle, a boat, a train, an aircraft, a tent, a flag, a bench, a table, a desk, a chair,
    a sofa, a bed, a blanket, a cushion, a carpet, a wooden floor, tiles, curtains, a shelf, a cupboard, a sink,
    a lamp, a television, a computer, a phone, a camera, books, a box, a basket, a bag, a bottle, a cup, a bowl,
    a plate, cutlery, food, fruit, a ball, a toy, a musical instrument, an umbrella, a rope, a chain, a net, a cage,
    a collar, a leash, a ribbon, tools, machinery, a ruler, wires, tubes, a bandage, a needle, a medical device,
    a metal implant, surgical clips, electrodes]
