// What all kernels use: loads and stores of any dtype, indexing, and reductions over a group.
//
// Dtypes and strides are arguments, not variants of a kernel: branches on them are the same for all
// threads, and each kernel is compiled once.

// The ABI's tenon_dtype and TENON_BAD_*.
enum { BOOL = 1, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, C64 };
enum { BAD_INDEX = 1, BAD_LABEL, BAD_LENGTH };

typedef GLOBAL u8* Memory;

DEVICE i64 least(i64 a, i64 b) { return a < b ? a : b; }
DEVICE i64 most(i64 a, i64 b) { return a > b ? a : b; }
// These pass NaN on.
DEVICE float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }
DEVICE float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

// What to subtract before exp: the maximum, unless that would make -inf minus -inf.
DEVICE float exp_shift(float maximum) { return maximum == -INFINITY ? 0.0f : maximum; }

// Elements

DEVICE bool is_float(int dtype) { return dtype >= F16 && dtype <= F32; }

DEVICE int size_of(int dtype) {
  if (dtype == F32 || dtype == I32 || dtype == U32) return 4;
  if (dtype == F16 || dtype == BF16 || dtype == I16 || dtype == U16) return 2;
  return dtype <= I8 || dtype > C64 ? 1 : 8;
}

DEVICE u64 load_bits(Memory memory, int dtype, i64 index) {
  const int size = size_of(dtype);
  if (size == 4) return ((GLOBAL u32*)memory)[index];
  if (size == 2) return ((GLOBAL u16*)memory)[index];
  if (size == 1) return memory[index];
  return ((GLOBAL u64*)memory)[index];
}

DEVICE void store_bits(Memory memory, int dtype, i64 index, u64 bits) {
  const int size = size_of(dtype);
  if (size == 4) {
    ((GLOBAL u32*)memory)[index] = (u32)bits;
  } else if (size == 2) {
    ((GLOBAL u16*)memory)[index] = (u16)bits;
  } else if (size == 1) {
    memory[index] = (u8)bits;
  } else {
    ((GLOBAL u64*)memory)[index] = bits;
  }
}

DEVICE float load_float(Memory memory, int dtype, i64 index) {
  if (dtype == F32) return ((GLOBAL float*)memory)[index];
  if (dtype == BF16) return FLOAT_OF((u32)((GLOBAL u16*)memory)[index] << 16);
  return LOAD_F16(memory, index);
}

// Rounds to nearest, ties to even.
DEVICE void store_float(Memory memory, int dtype, i64 index, float value) {
  if (dtype == F32) {
    ((GLOBAL float*)memory)[index] = value;
  } else if (dtype == BF16) {
    const u32 bits = BITS_OF(value);
    const u32 rounded = isnan(value) ? bits | 0x400000u : bits + 0x7fffu + ((bits >> 16) & 1u);
    ((GLOBAL u16*)memory)[index] = (u16)(rounded >> 16);
  } else {
    STORE_F16(memory, index, value);
  }
}

// Bit for bit with one dtype; otherwise both are floats.
DEVICE void move(Memory from, int from_dtype, i64 from_index, Memory to, int to_dtype,
                 i64 to_index) {
  if (from_dtype == to_dtype) {
    store_bits(to, to_dtype, to_index, load_bits(from, from_dtype, from_index));
  } else {
    store_float(to, to_dtype, to_index, load_float(from, from_dtype, from_index));
  }
}

// Elementwise kernels

// A group takes GROUP * PER_THREAD elements, and neighbouring threads take neighbouring ones.
#define FOR_EACH_ELEMENT(i, count)                                           \
  for (i64 i = GROUP_INDEX * (GROUP * PER_THREAD) + THREAD,                  \
           i##_end = least(count, (GROUP_INDEX + 1) * (GROUP * PER_THREAD)); \
       i < i##_end; i += GROUP)

// Where one element lies in each operand of a walk.
typedef struct {
  i64 in[WALK_OPERANDS];
} Place;

DEVICE Place locate(const Walk* walk, i64 element) {
  Place place;
  for (int o = 0; o < WALK_OPERANDS; ++o) place.in[o] = walk->offset[o];
  for (int axis = (int)walk->rank - 1; axis > 0; --axis) {
    const i64 outer = element / walk->extent[axis];
    const i64 inner = element - outer * walk->extent[axis];
    for (int o = 0; o < WALK_OPERANDS; ++o) place.in[o] += inner * walk->stride[axis][o];
    element = outer;
  }
  for (int o = 0; o < WALK_OPERANDS; ++o) place.in[o] += element * walk->stride[0][o];
  return place;
}

// Tensors with named axes

// The two parameters that a tensor takes.
#define TENSOR(name) Memory name, View name##_view
#define PRESENT(name) (name##_view.dtype != 0)

// The elements of a tensor along one axis.
typedef struct {
  Memory memory;
  i64 first;
  i64 stride;
  int dtype;
} Line;

// The line along `axis` from the element (i, j, k).
DEVICE Line line_of(Memory memory, View view, int axis, i64 i, i64 j, i64 k) {
  Line line;
  line.memory = memory;
  line.first = view.offset + i * view.stride[0] + j * view.stride[1] + k * view.stride[2];
  line.stride = view.stride[axis];
  line.dtype = (int)view.dtype;
  return line;
}

// name[:], name[i, :], name[i, j, :] and name[i, j, k, :]
#define VECTOR(name) line_of(name, name##_view, 0, 0, 0, 0)
#define ROW(name, i) line_of(name, name##_view, 1, i, 0, 0)
#define ROW2(name, i, j) line_of(name, name##_view, 2, i, j, 0)
#define ROW3(name, i, j, k) line_of(name, name##_view, 3, i, j, k)

DEVICE i64 index_in(Line line, i64 i) { return line.first + i * line.stride; }
DEVICE float get(Line line, i64 i) {
  return load_float(line.memory, line.dtype, index_in(line, i));
}
DEVICE int get_i32(Line line, i64 i) { return ((GLOBAL int*)line.memory)[index_in(line, i)]; }
DEVICE i64 get_i64(Line line, i64 i) { return ((GLOBAL i64*)line.memory)[index_in(line, i)]; }
DEVICE void put(Line line, i64 i, float value) {
  store_float(line.memory, line.dtype, index_in(line, i), value);
}
DEVICE void put_i32(Line line, i64 i, int value) {
  ((GLOBAL int*)line.memory)[index_in(line, i)] = value;
}

// `status` is a tenon_bad_data, seen as two i64.
DEVICE void note_bad_data(Line status, int code, i64 row) {
  GLOBAL i64* record = (GLOBAL i64*)status.memory + status.first;
  if (COMPARE_AND_SWAP((GLOBAL int*)record, 0, code) == 0) record[1] = row;
}

// Reductions over a group. All its threads must call them together. The order of operations is
// fixed, so results repeat bit for bit.

enum { SCRATCH = GROUP + MAX_LANES };

DEVICE float combine(bool maximum, float a, float b) { return maximum ? larger(a, b) : a + b; }

// Gives each thread the result over the threads with its `THREAD % lanes`, where `lanes` is a power
// of two up to MAX_LANES. `scratch` has SCRATCH elements, and the next call may use it at once: the
// last step of this one and the first step of that one touch different parts.
DEVICE float lane_reduce(bool maximum, float value, int lanes, LOCAL float* scratch) {
  scratch[THREAD] = value;
  BARRIER();
  if (THREAD < MAX_LANES) {
    float partial = scratch[THREAD];
    for (int i = THREAD + MAX_LANES; i < GROUP; i += MAX_LANES) {
      partial = combine(maximum, partial, scratch[i]);
    }
    scratch[GROUP + THREAD] = partial;
  }
  BARRIER();
  if (THREAD < lanes) {
    float result = scratch[GROUP + THREAD];
    for (int i = THREAD + lanes; i < MAX_LANES; i += lanes) {
      result = combine(maximum, result, scratch[GROUP + i]);
    }
    scratch[GROUP + THREAD] = result;
  }
  BARRIER();
  return scratch[GROUP + (THREAD & (lanes - 1))];
}

DEVICE float lane_sum(float value, int lanes, LOCAL float* scratch) {
  return lane_reduce(false, value, lanes, scratch);
}
DEVICE float group_sum(float value, LOCAL float* scratch) { return lane_sum(value, 1, scratch); }
DEVICE float group_max(float value, LOCAL float* scratch) {
  return lane_reduce(true, value, 1, scratch);
}

DEVICE float row_maximum(Line row, i64 width, LOCAL float* scratch) {
  float maximum = -INFINITY;
  for (i64 n = THREAD; n < width; n += GROUP) maximum = larger(maximum, get(row, n));
  return group_max(maximum, scratch);
}

DEVICE float row_exp_sum(Line row, i64 width, float shift, LOCAL float* scratch) {
  float sum = 0.0f;
  for (i64 n = THREAD; n < width; n += GROUP) sum += exp(get(row, n) - shift);
  return group_sum(sum, scratch);
}

// What standardises some values. Their mean is `centre + rest`: the factor would magnify whatever
// one float loses of it.
typedef struct {
  float centre;
  float rest;
  float factor;
} Standard;

DEVICE float standardised(float value, Standard standard) {
  return (value - standard.centre - standard.rest) * standard.factor;
}

// From the sums of the distances to a centre near the mean, and of their squares.
DEVICE Standard standard_of(float centre, float sum, float squares, i64 count, float epsilon) {
  Standard standard;
  standard.centre = centre;
  standard.rest = sum / (float)count;
  const float variance = squares / (float)count - standard.rest * standard.rest;
  standard.factor = 1.0f / sqrt(larger(variance, 0.0f) + epsilon);
  return standard;
}

// The centre is measured from the first value, so that of equal values it is exactly their own. If
// the row is not to be `centred`, it is 0.
DEVICE Standard row_standard(Line row, i64 width, bool centred, float epsilon,
                             LOCAL float* scratch) {
  const i64 averaged = centred ? width : 0;
  const float origin = averaged > 0 ? get(row, 0) : 0.0f;
  float sum = 0.0f;
  for (i64 n = THREAD; n < averaged; n += GROUP) sum += get(row, n) - origin;
  const float centre = origin + group_sum(sum, scratch) / (float)width;
  float squares = 0.0f;
  sum = 0.0f;
  for (i64 n = THREAD; n < width; n += GROUP) {
    const float distance = get(row, n) - centre;
    sum += centred ? distance : 0.0f;
    squares += distance * distance;
  }
  sum = group_sum(sum, scratch);
  return standard_of(centre, sum, group_sum(squares, scratch), width, epsilon);
}
