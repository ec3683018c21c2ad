/* The optional "kernels" table: operators that run on the device. Without it, or for whatever it
 * declines, the host runs the operator on the CPU. operators.hpp defines the standard operators. */
#ifndef TENON_HAL_KERNELS_H
#define TENON_HAL_KERNELS_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_KERNELS_TABLE "kernels"
#define TENON_KERNELS_VERSION 1

/* The stride of a dimension of extent 1 means nothing, in any class. Each of these three includes
 * the ones before it; decline any other value. */
enum {
  TENON_LAYOUT_CONTIGUOUS = 1, /* row-major with no gaps */
  TENON_LAYOUT_UNIT_INNER = 2, /* the last dimension has stride 1; other strides are any, even 0 */
  TENON_LAYOUT_STRIDED = 3     /* any strides */
};

/* Facts about an operand, for TENON_TRAIT_SPECIALISES. A bit that is not set promises nothing. */
enum {
  TENON_OPERAND_SMALL = 1 /* its element count and the bytes it spans are below 2^31 */
};

/* What `prepare` knows of an operand. Launches have this layout class or one that it includes. */
typedef struct tenon_operand_type {
  uint32_t size;
  tenon_dtype dtype;
  uint32_t rank;
  int32_t layout;       /* TENON_LAYOUT_* */
  const int64_t* shape; /* `rank` extents; NULL without TENON_TRAIT_COMPILES_PER_SHAPE */
  uint64_t classes;     /* TENON_OPERAND_*; since ABI 1.1, and 0 without TENON_TRAIT_SPECIALISES */
} tenon_operand_type;

/* All that stays the same over a kernel's launches.
 *
 * An operator's version fixes its operands, attributes, their values and its scalars; a signature
 * has every one of the attributes. A later version may add to these, and the host then gives each
 * call the lowest version that can express it, so a plugin keeps the kernels that it has. */
typedef struct tenon_signature {
  uint32_t size;
  uint32_t version; /* of the operator; decline one that you do not know */
  const char* name;
  uint32_t operand_count;
  uint32_t attribute_count;
  const tenon_operand_type* const* operands; /* in schema order; NULL for an absent one */
  const char* const* attribute_names;
  const int64_t* attribute_values;
} tenon_signature;

/* An operand. Its first element is `allocation_offset + view_offset` bytes into `buffer`.
 * Strides count elements and are never negative. An extent may be 0, and `buffer` is then NULL;
 * the host skips a launch whose written operands are all empty. */
typedef struct tenon_tensor {
  uint32_t size;
  tenon_dtype dtype;
  uint32_t rank;
  uint32_t reserved;
  tenon_buffer* buffer;       /* device memory, never pinned */
  uint64_t allocation_offset; /* a multiple of the device's alignment */
  uint64_t view_offset;       /* a multiple of the element size */
  const int64_t* shape;
  const int64_t* strides;
} tenon_tensor;

/* The schema says which member holds the value. */
typedef union tenon_scalar {
  int64_t integer;
  double real;
} tenon_scalar;

enum { TENON_BAD_INDEX = 1, TENON_BAD_LABEL = 2, TENON_BAD_LENGTH = 3 };

/* A kernel that meets bad data skips it, touches nothing out of bounds and goes on. If `code` is
 * still 0, it notes one offender here. The host reads and clears the record. It does not grow. */
typedef struct tenon_bad_data {
  int32_t code; /* TENON_BAD_* */
  int32_t reserved;
  int64_t row; /* the first index into the operand that holds the id, label or length */
} tenon_bad_data;

/* The host has checked the operands against the schema. A written operand shares no element with
 * another, except that it may be exactly a read operand where the schema allows work in place. */
typedef struct tenon_launch {
  uint32_t size;
  uint16_t operand_count;
  uint16_t scalar_count;
  const tenon_tensor* const* operands; /* as in the signature */
  const tenon_scalar* scalars;
  tenon_buffer* workspace; /* scratch for this launch, contents undefined; NULL if none was asked */
  uint64_t workspace_offset;
  uint64_t workspace_bytes;
  tenon_buffer* bad_data; /* holds a tenon_bad_data; NULL unless the operator can meet any */
  uint64_t bad_data_offset;
  uint64_t correlation; /* names this command in profiler records; 0 when nothing records */
  uint64_t flags;       /* TENON_COMMAND_*; since ABI 1.1 */
} tenon_launch;

enum {
  TENON_KERNEL_GRAPH_SAFE = 1,     /* may stand in a graph given to the "graph" table */
  TENON_KERNEL_NEEDS_WORKSPACE = 2 /* the host asks `workspace_size` before launching */
};

/* One of the plugin's own operators. The plugin checks its operands, in `prepare` and `launch`.
 * Its attributes are those that the caller gives. */
typedef struct tenon_operator {
  uint32_t size;
  uint32_t version;
  const char* name;         /* "plugin.operator" */
  uint32_t operand_count;   /* at most 16 */
  uint32_t scalar_count;    /* at most 8 */
  uint32_t written;         /* bit i: operand i is written, and perhaps read too */
  uint32_t integer_scalars; /* bit i: scalar i is an integer; otherwise it is real */
} tenon_operator;

typedef struct tenon_kernels_table {
  uint32_t size;
  uint32_t reserved;
  /* Gives a kernel and its TENON_KERNEL_* flags, and may take long. TENON_UNSUPPORTED, with the
   * reason given to `fail`, declines: the host then tries contiguous operands, then f32 for 16-bit
   * floats, then the operator's lowering, then the CPU. (`copy` goes straight to the CPU, an own
   * operator never does, and an operand that takes any dtype is not widened.) A kernel may be
   * launched on several streams at once. */
  tenon_status (*prepare)(tenon_device* device, const tenon_signature* signature,
                          tenon_kernel** kernel, uint32_t* flags);
  /* Scratch bytes for a launch, from its shapes and strides alone: buffers, offsets and scalars may
   * not be set yet. TENON_UNSUPPORTED declines those shapes, which go to the operator's lowering or
   * the CPU. May be NULL if no kernel has TENON_KERNEL_NEEDS_WORKSPACE. */
  tenon_status (*workspace_size)(tenon_kernel* kernel, const tenon_launch* launch, uint64_t* bytes);
  /* Queues the kernel. The same launch on the same data gives the same bits. */
  tenon_status (*launch)(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch);
  /* Called once no pending command and no graph uses the kernel. */
  void (*release)(tenon_kernel* kernel);
  /* Optional. The plugin's own operator number `index`, or NULL past the last. It lives as long as
   * the device. */
  const tenon_operator* (*own_operator)(tenon_device* device, uint32_t index);
} tenon_kernels_table;

#ifdef __cplusplus
}
#endif

#endif
