# Attributes that come by degrees, each with sentences for its two ends. An image is at the end whose mean is nearer.
# One sentence cannot say "far away" of every subject, so an encoder reads these better than a single phrase.
#
# After a change here, run scripts/embed_vocabulary.py.

- phrase: a wide view
  holds: where the subject is small in a wide view
  lacks: where the subject fills the frame
  sentences: [a wide shot, a photo taken from far away, a photo of a small object far away, a wide view of a scene,
    a long shot with a lot of background, a photo of something in the distance,
    a photo of a tiny thing in a large space, a zoomed-out photo,
    a photo of a busy scene with a small object somewhere in it, a photo of a person with a small object,
    a photo of a whole room, a photo of people standing in a place, a photo of a wide landscape,
    a photo of many things]
  rivals: [a close-up, a photo taken from close up, a photo of an object that fills the frame, a macro photo,
    a tightly cropped photo, an extreme close-up of an object, a detailed photo of one large object,
    a zoomed-in photo, a photo of a single object, a photo of one thing by itself, a portrait of an animal,
    a product photo, a close-up of a surface, a photo of one big thing]

- phrase: people in view
  holds: with people in view
  lacks: with nobody in view
  sentences: [a photo of a person, a photo of people, a photo of a man, a photo of a woman, a photo of a child,
    a photo of someone holding something, a photo of a group of people, a photo of someone with an animal]
  rivals: [a photo of an object, a photo of things, a photo of an animal, a photo of a place, a photo of a plant,
    a photo of a thing by itself, a photo of an empty scene, a photo of a building]

- phrase: clutter
  holds: with cluttered surroundings
  lacks: with plain surroundings
  sentences: [a cluttered photo, a photo of a busy scene, a photo of something on a busy background,
    a photo of a messy place, a photo of something among many other things, a photo of a crowded place,
    a photo full of small details, a photo of a jumble of things]
  rivals: [a minimalist photo, a photo of a simple scene, a photo of something on a plain background,
    a photo of an empty place, a photo of something by itself, a photo of something on a smooth backdrop,
    a photo with a lot of empty space, a photo of one isolated thing]
