/* The optional "storage" table: file ranges moved straight to and from device memory.
 * Without it, the host goes through a ring of pinned chunks. */
#ifndef TENON_HAL_STORAGE_H
#define TENON_HAL_STORAGE_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_STORAGE_TABLE "storage"
#define TENON_STORAGE_VERSION 1

typedef struct tenon_file_transfer {
  uint32_t size;
  int32_t file; /* an open descriptor, whose position is left alone */
  uint64_t file_offset;
  tenon_buffer* buffer; /* device memory; no pending command conflicts with the range */
  uint64_t buffer_offset;
  uint64_t bytes; /* never 0 */
  /* NULL, or shown every byte once, in order, in chunks of any size, on the calling thread. */
  void (*observe)(void* user, const void* data, uint64_t bytes);
  void* user;
} tenon_file_transfer;

/* Both calls block until the bytes have moved, and wait for no stream. Transfers may overlap in
 * time, on disjoint parts of one buffer only with TENON_TRAIT_DIVISIBLE_BUFFERS. A failed or short
 * read or write is TENON_IO_ERROR, with errno as the vendor code; the target range is then
 * undefined. */
typedef struct tenon_storage_table {
  uint32_t size;
  uint32_t reserved;
  /* From the file to the buffer. Commands queued afterwards, on any stream, see the bytes. */
  tenon_status (*read)(tenon_device* device, const tenon_file_transfer* transfer);
  /* From the buffer to the file. It does not sync the file. */
  tenon_status (*write)(tenon_device* device, const tenon_file_transfer* transfer);
} tenon_storage_table;

#ifdef __cplusplus
}
#endif

#endif
