/* The optional "profiler" table: when commands ran, by the device's clock.
 * Without it the host uses timed events, or else its own spans. */
#ifndef TENON_HAL_PROFILER_H
#define TENON_HAL_PROFILER_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PROFILER_TABLE "profiler"
#define TENON_PROFILER_VERSION 1

typedef struct tenon_profile_record {
  uint32_t size;
  uint32_t graph_node;  /* 0 for a whole command; i + 1 for command i of a launched graph */
  uint64_t correlation; /* as given with the command; 0 if unknown */
  int64_t start;        /* nanoseconds on the device's clock, which may have any origin and drift */
  int64_t end;
  const char* name;   /* NULL, or a name for work that has no correlation */
  const char* engine; /* NULL, or the unit that did the work, shown in place of the stream */
} tenon_profile_record;

/* Takes one record, which is valid during the call. It does not call the plugin. */
typedef void (*tenon_record_sink)(void* user, const tenon_profile_record* record);

/* Calls to this table do not overlap for one device, but overlap with work being queued. */
typedef struct tenon_profiler_table {
  uint32_t size;
  uint32_t reserved;
  /* Starts timing commands that carry a correlation, on streams old and new. `options` is a
   * NULL-terminated list of "key=value"; unknown keys are ignored. */
  tenon_status (*start)(tenon_device* device, const char* const* options);
  /* Stops timing, and never waits for the device. Records of commands that have finished can be
   * collected afterwards; the others may be lost. */
  tenon_status (*stop)(tenon_device* device);
  /* Hands each finished record to `sink` once, on this thread, and never waits for the device. A
   * plugin may hold all records back until `stop`. Sets `*dropped` to the number of records lost
   * since the last call. */
  tenon_status (*collect)(tenon_device* device, tenon_record_sink sink, void* user,
                          uint64_t* dropped);
  /* Reads the device's clock and CLOCK_BOOTTIME at as nearly the same instant as it can, between
   * `start` and `stop`. It does not wait for queued work. */
  tenon_status (*read_clocks)(tenon_device* device, int64_t* device_time, int64_t* host_time);
} tenon_profiler_table;

#ifdef __cplusplus
}
#endif

#endif
