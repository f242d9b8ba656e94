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
# Where classes are few, a sentence about the "subject" is embedded again with up to six classes' names in that word's place.
# So keep those facets short.

- facet: colour
  region: centre
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [black, white, grey, brown, beige, red, orange, yellow, green, blue, purple, pink, dark-coloured,
    light-coloured, multicoloured]
  opposites: {dark-coloured: lighter in colour, light-coloured: darker in colour}

- facet: pattern
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [striped, spotted, plain, shiny, fluffy, smooth, wrinkled, transparent]

- facet: state
  sentence: a photo of a {} subject
  bare: a photo of a subject
  holds: where the subject is {}
  lacks: where the subject is not {}
  phrases: [tiny, huge, young, old, wet, dirty, damaged, partly hidden]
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
    at a campsite, in a studio]

- facet: background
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
    with an infrared camera]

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
    through a microscope, with a fisheye lens, by a security camera]
  opposites: {from close up: from further away, from far away: from closer}

- facet: material
  sentence: a photo of something made of {}
  bare: a photo of something
  holds: showing something made of {}
  lacks: showing nothing made of {}
  phrases: [wood, metal, plastic, glass, stone, brick, concrete, paper, cardboard, cloth, wool, leather, rubber,
    clay, fur, feathers, straw, gold]

- facet: style
  sentence: "{}"
  bare: a photo
  holds: that look like {}
  lacks: that do not look like {}
  phrases: [a colour photograph, a black and white photograph, a sepia photograph, an old film photograph,
    a product photograph, a selfie, a painting, a watercolour, a pencil sketch, a line drawing, a cartoon,
    a 3D rendering, a video game, pixel art, a sculpture, a toy, embroidery, a tattoo, graffiti, a logo, a poster,
    a diagram, a map, a screenshot, a scanned document, a collage, a photographic negative, a thermal image,
    an X-ray, an ultrasound scan, a microscope slide]

- facet: quality
  sentence: a photo that is {}
  bare: a photo
  holds: that are {}
  lacks: that are not {}
  phrases: [sharp, out of focus, blurred by motion, grainy, pixelated, heavily compressed, overexposed,
    underexposed, washed out, oversaturated, stretched, rotated, tightly cropped, scratched]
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

- facet: people
  sentence: a photo with {}
  bare: a photo
  holds: with {}
  lacks: without {}
  phrases: [a man, a woman, a child, a baby, an old person, a crowd, a hand, a face, a smile, a beard, long hair,
    short hair, a bald head, make-up, glasses, sunglasses, a hat, a helmet, a face mask, a scarf, a necktie, a suit,
    a uniform, a dress, a coat, swimwear, gloves, jewellery, bare skin]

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
