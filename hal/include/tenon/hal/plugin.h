/* What every plugin provides: devices, memory, streams, copies and events.
 * The rules on growth, lifetime, threads and errors are in base.h. */
#ifndef TENON_HAL_PLUGIN_H
#define TENON_HAL_PLUGIN_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TENON_LOG_DEBUG = 0, TENON_LOG_INFO = 1, TENON_LOG_WARNING = 2, TENON_LOG_ERROR = 3 };

/* The host's services. The table lives as long as the process. */
typedef struct tenon_host {
  uint32_t size;
  uint16_t abi_major;
  uint16_t abi_minor;
  /* Writes one line to the host's log. Any thread may call it. */
  void (*log)(int32_t level, const char* text);
  /* Explains the error that the current call is about to return, on that call's thread.
   * `vendor_code` is the driver's own code, or 0. Copies `text` and returns `status`. */
  tenon_status (*fail)(tenon_status status, int64_t vendor_code, const char* text);
} tenon_host;

enum { TENON_DEVICE_CPU = 1, TENON_DEVICE_ACCELERATOR = 2, TENON_DEVICE_SIMULATOR = 3 };

enum {
  /* `allocate` gives an address for device memory too. The host touches a range there only while
   * no pending command conflicts with it. */
  TENON_TRAIT_HOST_ADDRESSABLE = 1,
  /* `prepare` is given shapes, and a kernel is launched with those shapes only. */
  TENON_TRAIT_COMPILES_PER_SHAPE = 2,
  /* Operators other than copy are slow on operands with a `view_offset`. */
  TENON_TRAIT_SLOW_OFFSET_VIEWS = 4,
  /* Streams may use disjoint parts of one device buffer at the same time. Without this trait, a
   * write to any part of a device buffer is ordered with every other use of that buffer. Pinned
   * buffers may always be used in parts. */
  TENON_TRAIT_DIVISIBLE_BUFFERS = 8,
  /* `prepare` is given each operand's `classes`, and a kernel is launched only with
   * operands that have them. Since ABI 1.1. */
  TENON_TRAIT_SPECIALISES = 16,
  /* The plugin may hold a stream's commands back, to give the driver many at once, until the host
   * calls `flush` or records an event that is not lazy. The host does so before anyone waits, and
   * about a millisecond after a command at the latest. It sets TENON_EVENT_LAZY and
   * TENON_COMMAND_INDEPENDENT where they hold. Since ABI 1.1. */
  TENON_TRAIT_BATCHES = 32
};

/* The host zeroes this struct and sets `size`. The plugin writes no byte past `size`. */
typedef struct tenon_device_info {
  uint32_t size;
  int32_t kind;                  /* TENON_DEVICE_* */
  uint64_t traits;               /* TENON_TRAIT_* bits */
  uint64_t memory_bytes;         /* 0: unknown */
  uint64_t max_allocation_bytes; /* 0: no limit but `memory_bytes` */
  uint32_t alignment;            /* of each tensor's allocation; a power of two, or 0 for any */
  uint32_t tail_padding;         /* bytes past an allocation that kernels may read */
  uint32_t max_streams;          /* alive at once; 0: no limit; else at least 4 */
  uint32_t max_events;           /* alive at once; 0: no limit; else at least 16 */
  uint32_t generation;           /* of the hardware; higher is newer */
  uint32_t reserved;
  char name[128];          /* for people; UTF-8 and NUL-terminated, like the next two */
  char driver_version[64]; /* starts with dotted numbers, or is empty */
  char sdk_version[64];
  uint64_t max_inline_bytes; /* the most that a tenon_copy may carry in `data`; since ABI 1.1 */
} tenon_device_info;

enum { TENON_MEMORY_DEVICE = 1, TENON_MEMORY_PINNED = 2 };

/* A copy between two buffers of one device, at most one of them pinned. Offsets are any number of
 * bytes. `bytes` is never 0, and the ranges are in bounds and do not overlap. */
typedef struct tenon_copy {
  uint32_t size;
  uint32_t reserved;
  tenon_buffer* target;
  uint64_t target_offset;
  tenon_buffer* source;
  uint64_t source_offset;
  uint64_t bytes;
  uint64_t correlation; /* names this command in profiler records; 0 when nothing records */
  /* These two are since ABI 1.1. */
  uint64_t flags; /* TENON_COMMAND_* */
  /* NULL, or the bytes themselves, up to the device's `max_inline_bytes`. Then `source` is NULL and
   * `target` is device memory. They are valid during the call only. */
  const void* data;
} tenon_copy;

enum {
  TENON_EVENT_TIMED = 1,
  /* It need not complete until its stream is flushed. Before then the host may query or release
   * it, but neither waits for it nor has a stream do so. Since ABI 1.1. */
  TENON_EVENT_LAZY = 2
};

/* The plugin's functions. All are required but those that say otherwise. The table lives as long as
 * the process: a plugin is never unloaded.
 *
 * `options` is a NULL-terminated list of "key=value" strings, from the device's name. An unknown
 * key or a bad value is TENON_INVALID_ARGUMENT. */
typedef struct tenon_plugin {
  uint32_t size;
  uint16_t abi_major;
  uint16_t abi_minor;
  const char* name; /* lower-case letters, digits and '_', but not "auto"; starts device names */

  /* Counts the devices, and acquires none. A missing driver is TENON_UNSUPPORTED. */
  tenon_status (*count_devices)(uint32_t* count);
  /* Describes device `index` as `open_device` would give it, and does not acquire it.
   * An index past the count is TENON_INVALID_ARGUMENT. */
  tenon_status (*describe_device)(uint32_t index, const char* const* options,
                                  tenon_device_info* info);
  /* Acquires a device. One index may be open several times; each handle is independent. */
  tenon_status (*open_device)(uint32_t index, const char* const* options, tenon_device** device);
  /* Called once everything made from the device has been released. */
  void (*close_device)(tenon_device* device);

  /* Allocates `bytes` (never 0) of TENON_MEMORY_* `kind`, usable at once on any stream, with
   * undefined contents. Sets `*address`, aligned to 64 bytes, for pinned and host-addressable
   * memory, and to NULL otherwise. Too large a request is TENON_OUT_OF_MEMORY. */
  tenon_status (*allocate)(tenon_device* device, int32_t kind, uint64_t bytes,
                           tenon_buffer** buffer, void** address);
  /* Frees a buffer that no pending command uses. */
  void (*deallocate)(tenon_device* device, tenon_buffer* buffer);

  /* A stream runs its commands in the order queued; a command sees all that earlier ones wrote.
   * Streams are not ordered with each other. A plugin may run each command before it returns. */
  tenon_status (*create_stream)(tenon_device* device, tenon_stream** stream);
  /* Called once the stream's commands have finished, or the device is lost. On a lost device it
   * returns only when those commands can touch memory no more. */
  void (*destroy_stream)(tenon_stream* stream);
  /* Queues a copy. Pinned memory is read or written when the copy runs, not when it is queued. */
  tenon_status (*copy)(tenon_stream* stream, const tenon_copy* copy);

  /* Gives a new event, which completes when all that was queued on the stream before it has
   * finished. Unless it is lazy, it completes with no further call. It may outlive its stream.
   * `flags` holds TENON_EVENT_* bits. Past `max_events` the result is TENON_OUT_OF_MEMORY. */
  tenon_status (*record_event)(tenon_stream* stream, uint32_t flags, tenon_event** event);
  /* Never blocks. TENON_OK: done. TENON_BUSY: pending. TENON_DEVICE_LOST: failed. */
  tenon_status (*query_event)(tenon_event* event);
  /* Sleeps until the event is done (TENON_OK) or has failed (TENON_DEVICE_LOST). Several threads
   * may wait at once. After TENON_OK, from here or `query_event`, the host sees what was written.
   */
  tenon_status (*wait_event)(tenon_event* event);
  /* Holds the stream's later commands back until an event of the same device completes. */
  tenon_status (*stream_wait_event)(tenon_stream* stream, tenon_event* event);
  /* Ends the host's use of an event, and never blocks. The event may be pending, and streams may
   * still be waiting for it: those waits hold. It stops counting against `max_events`. */
  void (*release_event)(tenon_event* event);

  /* Optional. Nanoseconds between two finished TENON_EVENT_TIMED events of one device. */
  tenon_status (*elapsed_time)(tenon_event* start, tenon_event* end, int64_t* nanoseconds);
  /* Optional. The table with that name and version, or NULL. It lives as long as the process.
   * `device` is NULL when the host looks for a way to adopt one (see interop.h). */
  const void* (*find_table)(tenon_device* device, const char* name, uint32_t version);
  /* Optional, since ABI 1.1. About how many bytes of device memory `allocate` could give now, with
   * what other programs and libraries have taken left out. */
  tenon_status (*free_memory)(tenon_device* device, uint64_t* bytes);
  /* Required with TENON_TRAIT_BATCHES. Starts all that is held back on the stream, and does not
   * wait for it. After an error other than TENON_DEVICE_LOST, it is all still held. */
  tenon_status (*flush)(tenon_stream* stream);
} tenon_plugin;

/* The one symbol that a plugin exports. It starts no driver and no thread, and may be called more
 * than once. Returns NULL, after `host->fail`, if the plugin cannot work with this host. */
__attribute__((visibility("default"))) const tenon_plugin* tenon_plugin_init(
    const tenon_host* host);

#ifdef __cplusplus
}
#endif

#endif
