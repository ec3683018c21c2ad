/* The smallest Tenon plugin, and the template to copy for a new device.
 *
 * It has the required functions and nothing else. Its "device memory" is host memory whose address
 * it keeps to itself, as a discrete device would, and it runs each command before returning. Tenon
 * supplies the rest: every operator runs on the CPU, and its results are copied back.
 *
 * The comments that start with "Driver:" say what a real device's driver does at that point. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tenon/hal/plugin.h"

#define MEMORY_BYTES (UINT64_C(16) << 30)
#define ALIGNMENT 64

struct tenon_device {
  atomic_uint_fast64_t used_bytes; /* atomic, since calls that take no stream may overlap */
};

struct tenon_buffer {
  unsigned char* data;
  uint64_t device_bytes; /* what it adds to `used_bytes`: 0 for pinned memory */
};

static const tenon_host* host;

static tenon_status out_of_host_memory(void) {
  return host->fail(TENON_OUT_OF_MEMORY, 0, "the host is out of memory");
}

/* Devices */

static tenon_status count_devices(uint32_t* count) {
  /* Driver: load it here. If it is missing, fail with TENON_UNSUPPORTED and say why. */
  *count = 1;
  return TENON_OK;
}

static tenon_status check_request(uint32_t index, const char* const* options) {
  if (index != 0) return host->fail(TENON_INVALID_ARGUMENT, 0, "there is only device 0");
  if (options != NULL && options[0] != NULL) {
    char text[160];
    snprintf(text, sizeof text, "unknown option '%.100s'; this device takes none", options[0]);
    return host->fail(TENON_INVALID_ARGUMENT, 0, text);
  }
  return TENON_OK;
}

static tenon_status describe_device(uint32_t index, const char* const* options,
                                    tenon_device_info* info) {
  const tenon_status status = check_request(index, options);
  if (status != TENON_OK) return status;
  const tenon_device_info ours = {
      .size = info->size,
      .kind = TENON_DEVICE_SIMULATOR,
      .traits = TENON_TRAIT_DIVISIBLE_BUFFERS,
      .memory_bytes = MEMORY_BYTES,
      .alignment = ALIGNMENT,
      .name = "Minimal template (simulator)",
  };
  /* An older host has a shorter struct. */
  memcpy(info, &ours, info->size < sizeof ours ? info->size : sizeof ours);
  return TENON_OK;
}

static tenon_status open_device(uint32_t index, const char* const* options, tenon_device** device) {
  const tenon_status status = check_request(index, options);
  if (status != TENON_OK) return status;
  /* Driver: create or retain a context. */
  *device = malloc(sizeof **device);
  if (*device == NULL) return out_of_host_memory();
  atomic_init(&(*device)->used_bytes, 0);
  return TENON_OK;
}

static void close_device(tenon_device* device) { free(device); }

/* Memory */

static tenon_status allocate(tenon_device* device, int32_t kind, uint64_t bytes,
                             tenon_buffer** buffer, void** address) {
  if (kind != TENON_MEMORY_DEVICE && kind != TENON_MEMORY_PINNED) {
    return host->fail(TENON_INVALID_ARGUMENT, 0, "unknown kind of memory");
  }
  if (bytes > MEMORY_BYTES) {
    return host->fail(TENON_OUT_OF_MEMORY, 0, "the request is larger than the device's memory");
  }
  const uint64_t device_bytes = kind == TENON_MEMORY_DEVICE ? bytes : 0;
  if (atomic_fetch_add(&device->used_bytes, device_bytes) + device_bytes > MEMORY_BYTES) {
    atomic_fetch_sub(&device->used_bytes, device_bytes);
    return host->fail(TENON_OUT_OF_MEMORY, 0, "the device's memory is full");
  }
  /* Driver: allocate device memory, or page-locked host memory. */
  unsigned char* data = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
  tenon_buffer* made = malloc(sizeof *made);
  if (data == NULL || made == NULL) {
    free(data);
    free(made);
    atomic_fetch_sub(&device->used_bytes, device_bytes);
    return out_of_host_memory();
  }
  *made = (tenon_buffer){.data = data, .device_bytes = device_bytes};
  *buffer = made;
  *address = kind == TENON_MEMORY_PINNED ? data : NULL;
  return TENON_OK;
}

static void deallocate(tenon_device* device, tenon_buffer* buffer) {
  atomic_fetch_sub(&device->used_bytes, buffer->device_bytes);
  free(buffer->data);
  free(buffer);
}

/* Streams */

struct tenon_stream {
  tenon_device* device;
};

static tenon_status create_stream(tenon_device* device, tenon_stream** stream) {
  /* Driver: create an in-order queue. */
  *stream = malloc(sizeof **stream);
  if (*stream == NULL) return out_of_host_memory();
  (*stream)->device = device;
  return TENON_OK;
}

static void destroy_stream(tenon_stream* stream) { free(stream); }

static tenon_status copy(tenon_stream* stream, const tenon_copy* command) {
  /* Driver: queue the copy on the stream, and return at once. */
  (void)stream;
  memcpy(command->target->data + command->target_offset,
         command->source->data + command->source_offset, command->bytes);
  return TENON_OK;
}

/* Events. Each command has run by the time its call returns, so an event is born complete. */

struct tenon_event {
  tenon_status outcome;
};

static tenon_status record_event(tenon_stream* stream, uint32_t flags, tenon_event** event) {
  /* Driver: queue a marker, and flush the queue so that it completes with no further call. */
  (void)stream;
  (void)flags;
  *event = malloc(sizeof **event);
  if (*event == NULL) return out_of_host_memory();
  (*event)->outcome = TENON_OK;
  return TENON_OK;
}

static tenon_status query_event(tenon_event* event) {
  /* Driver: poll the marker, and give TENON_BUSY while it is pending. */
  return event->outcome;
}

static tenon_status wait_event(tenon_event* event) {
  /* Driver: sleep until the marker completes. */
  return event->outcome;
}

static tenon_status stream_wait_event(tenon_stream* stream, tenon_event* event) {
  /* Driver: queue a wait for the marker. */
  (void)stream;
  return event->outcome;
}

static void release_event(tenon_event* event) { free(event); }

/* The entry point */

const tenon_plugin* tenon_plugin_init(const tenon_host* the_host) {
  static const tenon_plugin plugin = {
      .size = sizeof plugin,
      .abi_major = TENON_ABI_MAJOR,
      .abi_minor = TENON_ABI_MINOR,
      .name = "minimal",
      .count_devices = count_devices,
      .describe_device = describe_device,
      .open_device = open_device,
      .close_device = close_device,
      .allocate = allocate,
      .deallocate = deallocate,
      .create_stream = create_stream,
      .destroy_stream = destroy_stream,
      .copy = copy,
      .record_event = record_event,
      .query_event = query_event,
      .wait_event = wait_event,
      .stream_wait_event = stream_wait_event,
      .release_event = release_event,
  };
  host = the_host;
  return &plugin;
}
