// Connectionist temporal classification. A label of length l has 2 l + 1 states: blanks at the even
// ones and its entries at the odd ones.
//
// paths[b, direction, t, s] is the log weight of the paths that are in state s after t frames, less
// a constant of that frame which keeps the numbers small. Direction 1 is direction 0 on the
// reversed frames and label.

// outcomes[b] is the length of the label, or one of these.
#define ZERO_GRADIENT (-1)
#define NAN_GRADIENT (-2)

DEVICE Index class_of(Line label, Index state, Index blank) {
  return (state & 1) != 0 ? AS(Index, get_integer(label, state / 2)) : blank;
}
