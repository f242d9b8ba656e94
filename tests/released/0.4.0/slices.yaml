# Slices that Ladder tests in every audit with --set slices.file=THIS_FILE. You may change any id and name.
# A slice with a line such as "min_accuracy: 0.8" is held to that by `ladder check`.
format: 1
slices:
- id: k1
  name: ill images where site is "B"
  classes:
    ill: with
  kept_from: s1, ill images where site is "B"
  detector:
    kind: column
    column: site
    differs_from: A
- id: k2
  name: warm
  classes: {}
  detector:
    kind: measure
    measure: warmth
    over: 0.2

- id: k3
  name: at night
  classes: {}
  detector:
    kind: embedding
    encoder: lab/encoder
    bias: -1.0
    light: true
    layout: window
    weights: AACAPwAAAMAAAAA/
