/* The optional "graph" table: a list of commands, built once and launched with one call.
 * Without it, or when it declines, the host queues the commands one by one. */
#ifndef TENON_HAL_GRAPH_H
#define TENON_HAL_GRAPH_H

#include "tenon/hal/kernels.h"
#include "tenon/hal/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_GRAPH_TABLE "graph"
#define TENON_GRAPH_VERSION 1

/* Treat any other role as an output, or decline. A host may mark a constant as an input. */
enum {
  TENON_VALUE_INPUT = 1,    /* only read; its contents may change between launches */
  TENON_VALUE_OUTPUT = 2,   /* written, perhaps read first, and needed after the launch */
  TENON_VALUE_CONSTANT = 3, /* only read, with the same contents at every launch */
  TENON_VALUE_TEMPORARY = 4 /* needed neither before nor after; a compiler may fuse it away */
};

#define TENON_NO_VALUE UINT32_MAX

/* An allocation that commands use. Values whose lifetimes do not meet may share bytes. */
typedef struct tenon_graph_value {
  uint32_t size;
  int32_t role; /* TENON_VALUE_* */
  tenon_buffer* buffer;
  uint64_t offset;
  uint64_t bytes;
} tenon_graph_value;

/* A launch (`kernel` and `launch` are set) or a copy (`copy` is set). With neither it is a kind of
 * command from a later ABI: decline the graph. Its flags speak of the graph's own commands. */
typedef struct tenon_graph_command {
  uint32_t size;
  uint32_t reserved;
  tenon_kernel* kernel;
  const tenon_launch* launch;
  const tenon_copy* copy;
  /* The value behind each operand, TENON_NO_VALUE for an absent or empty one. For a copy: the
   * source, then the target. */
  const uint32_t* values;
} tenon_graph_command;

typedef struct tenon_graph_description {
  uint32_t size;
  uint32_t reserved;
  uint32_t command_count; /* never 0 */
  uint32_t value_count;
  const tenon_graph_command* const* commands; /* in the order in which they take effect */
  const tenon_graph_value* const* values;
} tenon_graph_description;

typedef struct tenon_graph_table {
  uint32_t size;
  uint32_t reserved;
  /* Builds a graph, runs nothing, and may take long. TENON_UNSUPPORTED declines. The kernels and
   * buffers named stay alive while the graph is launched. */
  tenon_status (*build)(tenon_device* device, const tenon_graph_description* description,
                        tenon_graph** graph);
  /* Queues the graph as one command. All of a graph's launches are on one stream, and several may
   * be pending. `correlation` is as in tenon_launch. */
  tenon_status (*launch)(tenon_stream* stream, tenon_graph* graph, uint64_t correlation);
  /* Called once no launch of the graph is pending. */
  void (*release)(tenon_graph* graph);
} tenon_graph_table;

#ifdef __cplusplus
}
#endif

#endif
