/* Versions, status codes, element types and handles of Tenon's plugin ABI.
 *
 * Rules that hold for every header in this folder:
 *
 * Growth. A struct that starts with `size` may gain fields at its end. Its writer sets `size` to
 * its own sizeof; its reader treats fields past `size` as zero (see TENON_HAS_FIELD) and ignores
 * bytes that it does not know. Zero in a new field means the old behaviour. Fields named
 * `reserved` are zero. Where ignoring something new would give a wrong result, as with a field, a
 * memory kind or a flag, the host sends it only to a plugin that asked for it with a trait or a
 * table. The host ignores traits and flags that it does not know.
 *
 * Lifetime. A pointer passed to a function is valid during that call only, unless the function
 * says otherwise. A plugin copies what it needs later.
 *
 * Threads. There is no current device, and any thread may call. The host never overlaps two calls
 * that take the same stream; any other calls may overlap. A plugin's threads call nothing of the
 * host but tenon_host.log.
 *
 * Blocking. A call that takes a stream may block while that stream's queue is full, having first
 * started all that it holds back there. `wait_event`, `destroy_stream`, `begin_native` and the
 * "storage" table wait for the device. Calls that open, allocate, free, prepare or build may take
 * long. `query_event`, `release_event`, `native_memory` and `locate_buffer` never block, since the
 * host may call them under its own locks.
 *
 * Errors. No exception, abort or exit crosses the boundary. There are three kinds of failure:
 *  - A call that returns an error has queued nothing and harmed nothing.
 *  - Bad data never fails a stream: see tenon_bad_data in kernels.h.
 *  - An asynchronous fault loses the device: pending events fail, every wait returns, calls that
 *    queue work may return TENON_DEVICE_LOST, and every release still succeeds.
 */
#ifndef TENON_HAL_BASE_H
#define TENON_HAL_BASE_H

#include <stddef.h>
#include <stdint.h>

/* Only a different major version is refused. */
#define TENON_ABI_MAJOR 1
#define TENON_ABI_MINOR 1

/* Whether the writer of `*pointer`, a growable struct of `type`, knew of `field`. */
#define TENON_HAS_FIELD(type, pointer, field) \
  ((pointer)->size >= offsetof(type, field) + sizeof((pointer)->field))

/* The result of a fallible call. A value that is not listed here is a failure. */
typedef int32_t tenon_status;
enum {
  TENON_OK = 0,
  TENON_INVALID_ARGUMENT = 1,
  TENON_UNSUPPORTED = 2,
  TENON_OUT_OF_MEMORY = 3,
  TENON_BUSY = 4,
  TENON_IO_ERROR = 5,
  TENON_DEVICE_LOST = 6
};

/* An element type, little-endian. Values stay below 64; a plugin declines those it does not know.
 */
typedef int32_t tenon_dtype;
enum {
  TENON_BOOL = 1, /* one byte, 0 or 1 */
  TENON_U8 = 2,
  TENON_I8 = 3,
  TENON_U16 = 4,
  TENON_I16 = 5,
  TENON_U32 = 6,
  TENON_I32 = 7,
  TENON_U64 = 8,
  TENON_I64 = 9,
  TENON_F16 = 10,
  TENON_BF16 = 11,
  TENON_F32 = 12,
  TENON_F64 = 13,
  TENON_C64 = 14,
  TENON_F8_E5M2 = 15,
  TENON_F8_E4M3 = 16,
  TENON_F8_E8M0 = 17,
  TENON_F8_E4M3FNUZ = 18,
  TENON_F8_E5M2FNUZ = 19,
  /* Packed types are stored and copied as bytes; no operator of ABI 1.0 takes them. */
  TENON_F4 = 20, /* E2M1 */
  TENON_F6_E2M3 = 21,
  TENON_F6_E3M2 = 22
};

/* Flags of a copy or a launch, for TENON_TRAIT_BATCHES. Since ABI 1.1. */
enum {
  /* It needs no barrier. Take the stream's unfinished commands since the last one without this
   * flag, that one included: it writes no byte that they use, and reads none that they write. */
  TENON_COMMAND_INDEPENDENT = 1
};

/* Handles. The plugin defines these types, or casts its own pointers to them. A handle is never
 * NULL, and its value may be given out again once it is released. */
typedef struct tenon_device tenon_device;
typedef struct tenon_buffer tenon_buffer;
typedef struct tenon_stream tenon_stream;
typedef struct tenon_event tenon_event;
typedef struct tenon_kernel tenon_kernel;
typedef struct tenon_graph tenon_graph;

#endif
