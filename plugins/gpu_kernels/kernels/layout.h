// What the kernels and the planner must agree on. The includer defines i64.

enum {
  GROUP = 128,      // threads in a group
  PER_THREAD = 8,   // elements that a thread of an elementwise kernel takes
  MAX_LANES = 16,   // separate reductions that a group can do at once
  MATMUL_ROWS = 8,  // rows of `out` that a group of the matmul kernel computes
  MATMUL_RUN = 32,  // neighbouring elements of `b` that it reads at once
  VIEW_RANK = 4,
  WALK_RANK = 8,
  WALK_OPERANDS = 4
};

// A tensor, less its memory and extents. The offset and strides count elements.
typedef struct {
  i64 offset;
  i64 stride[VIEW_RANK];
  i64 dtype;  // 0 for an absent operand
} View;

// Tensors of one shape, visited element by element in row-major order. The rank is at least 1.
typedef struct {
  i64 count;
  i64 rank;
  i64 extent[WALK_RANK];
  i64 stride[WALK_RANK][WALK_OPERANDS];
  i64 offset[WALK_OPERANDS];
  int dtype[WALK_OPERANDS];
} Walk;

// All that binary_dense needs, in 16 bytes: on PoCL a Walk among the arguments doubles the cost of
// a launch.
enum { DENSE_KINDS = 8 };
typedef struct {
  unsigned int offset[3];
  unsigned int count_and_kind;  // count * DENSE_KINDS + kind
} DenseBinary;
