/* The control panel of the npusim simulator, for tests. See docs/npusim.md.
 *
 * Load the plugin's file, call `tenon_plugin_init(NULL)`, which leaves the real host in place, and
 * ask `find_table(NULL, NPUSIM_CONTROL_TABLE, NPUSIM_CONTROL_VERSION)`. Each function addresses the
 * devices opened with the option `label=...`, and works before they open and after they close.
 * Any thread may call. */
#ifndef NPUSIM_CONTROL_H
#define NPUSIM_CONTROL_H

#include "tenon/hal/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NPUSIM_CONTROL_TABLE "npusim.control"
#define NPUSIM_CONTROL_VERSION 1

typedef enum npusim_counter {
  NPUSIM_CALLS,           /* calls that return a status, but for query_event and end_native */
  NPUSIM_COMPILES,        /* kernels prepared */
  NPUSIM_LAUNCHES,        /* kernels queued one by one */
  NPUSIM_COPIES,          /* copies queued one by one */
  NPUSIM_OFFSET_VIEWS,    /* operands with a view offset, given to operators other than copy */
  NPUSIM_STREAM_WAITS,    /* calls of stream_wait_event */
  NPUSIM_HOST_WAITS,      /* calls of wait_event */
  NPUSIM_BLOCKED_WAITS,   /* waits and calls that a held stream has put to sleep */
  NPUSIM_ALLOCATIONS,     /* buffers made, of either kind */
  NPUSIM_GC_CALLS,        /* calls to the "gc" table */
  NPUSIM_GRAPH_BUILDS,    /* graphs built */
  NPUSIM_GRAPH_LAUNCHES,  /* graphs queued */
  NPUSIM_STORAGE_CALLS,   /* calls to the "storage" table */
  NPUSIM_TRACING_CALLS,   /* "profiler" calls, timed events, and commands with a correlation */
  NPUSIM_STREAMS_CREATED, /* also the number of the newest stream */
  NPUSIM_LIVE_HANDLES,    /* devices, buffers, streams, events, kernels and graphs not released */
  NPUSIM_DEVICE_BYTES,    /* device memory held now */
  NPUSIM_PINNED_BYTES,    /* pinned memory held now */
  NPUSIM_FAULTS,          /* failures and losses injected */
  NPUSIM_RACES,           /* commands that conflict with one that they are not ordered after */
  NPUSIM_VIOLATIONS,      /* other breaches of the contract by the host */
  NPUSIM_SUBMISSIONS,     /* batches started, with the option `batch` */
  NPUSIM_INDEPENDENT,     /* commands queued that need no barrier */
  NPUSIM_COUNTER_COUNT
} npusim_counter;

/* In place of a stream's number. */
#define NPUSIM_ALL_STREAMS 0

typedef struct npusim_control_table {
  uint32_t size;
  uint32_t reserved;
  uint64_t (*count)(const char* label, npusim_counter counter);
  /* Sleeps until the counter is at least `value`. */
  void (*await_count)(const char* label, npusim_counter counter, uint64_t value);
  /* Holds a stream shut (`held` is 1) or opens it (0); holds nest. Streams are numbered from 1 as
   * they are created, and one can be held before it exists. A held stream accepts commands and
   * starts none. */
  void (*hold)(const char* label, uint64_t stream, int32_t held);
  /* Runs every command that can run. */
  void (*settle)(const char* label);
  /* The `nth` call from now, counted like NPUSIM_CALLS, returns `status` and does nothing. A wait
   * cannot fail so, and passes the failure to the next call. An `nth` of 0 disarms. */
  void (*fail_call)(const char* label, uint64_t nth, tenon_status status);
  /* The device is lost as the `nth` call from now begins, or at once if `nth` is 0. */
  void (*lose_device)(const char* label, uint64_t nth);
  /* The first violation or race, or "". The text lives as long as the process. */
  const char* (*first_complaint)(const char* label);
} npusim_control_table;

#ifdef __cplusplus
}
#endif

#endif
