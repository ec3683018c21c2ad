/* The optional "interop" table: the driver's own handles, given out and taken in.
 *
 *   api       context      device             queue              memory
 *   "host"    NULL         NULL               NULL               an address
 *   "opencl"  cl_context   cl_device_id       cl_command_queue   cl_mem
 *   "cuda"    CUcontext    CUdevice           CUstream           CUdeviceptr
 *   "vulkan"  VkDevice     VkPhysicalDevice   VkCommandBuffer    VkBuffer
 *
 * Adopted objects stay the caller's: releasing Tenon's handle never destroys them. */
#ifndef TENON_HAL_INTEROP_H
#define TENON_HAL_INTEROP_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_INTEROP_TABLE "interop"
#define TENON_INTEROP_VERSION 1

/* The host zeroes this struct and sets `size`. The plugin writes no byte past `size`. */
typedef struct tenon_native_stream {
  uint32_t size;
  uint32_t reserved;
  void* context;
  void* device;
  void* queue;
} tenon_native_stream;

typedef struct tenon_interop_table {
  uint32_t size;
  uint32_t reserved;
  const char* api; /* says what the handles are */
  /* Opens the stream to the user's code on this thread: what it queues on `native->queue` before
   * `end_native` is one command of the stream. Where there is no queue, this call waits until the
   * stream is idle, and the user's code does the work itself. Between the two calls the host makes
   * no other call on the stream. */
  tenon_status (*begin_native)(tenon_stream* stream, uint64_t correlation,
                               tenon_native_stream* native);
  /* Follows each successful `begin_native`, on the same thread. */
  tenon_status (*end_native)(tenon_stream* stream);
  /* The native memory behind a device buffer. Never blocks. */
  void* (*native_memory)(tenon_buffer* buffer);

  /* The rest are optional. Each result is released like one that the plugin made. */

  /* A device on the caller's context. Sets `*index` to the index that describes it. */
  tenon_status (*adopt_device)(void* context, void* native_device, uint32_t* index,
                               tenon_device** device);
  /* A stream on the caller's in-order queue, which belongs to the device's context. */
  tenon_status (*adopt_stream)(tenon_device* device, void* queue, tenon_stream** stream);
  /* A device buffer over the first `bytes` of the caller's memory, aligned at least to its
   * elements. It may lack the device's alignment and tail padding: refuse memory that the kernels
   * cannot take. Only `deallocate` releases it. `*address` is as for `allocate`. */
  tenon_status (*adopt_buffer)(tenon_device* device, void* memory, uint64_t bytes,
                               tenon_buffer** buffer, void** address);
  /* Since ABI 1.1. Gives the offset of a device buffer's first byte in `*parent`, the driver's
   * object that it is all or part of. Where memory has addresses, `*parent` is NULL and the offset
   * is the address. Never blocks. Needed if buffers with different handles can overlap, unless they
   * have an `address`. */
  uint64_t (*locate_buffer)(tenon_buffer* buffer, void** parent);
} tenon_interop_table;

#ifdef __cplusplus
}
#endif

#endif
