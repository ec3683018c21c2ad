/* Every size, offset and constant of the plugin ABI, on 64-bit Linux. See docs/abi.md. */
/* clang-format off */
#include <assert.h>

#include "tenon/hal/base.h"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/kernels.h"
#include "tenon/hal/plugin.h"
#include "tenon/hal/profiler.h"
#include "tenon/hal/storage.h"

#define SIZE(type, bytes) static_assert(sizeof(type) == (bytes), "the size of " #type)
#define FIELD(type, field, offset, bytes)                                                 \
  static_assert(offsetof(type, field) == (offset) && sizeof(((type*)0)->field) == (bytes), \
                "the place of " #type "." #field)
#define VALUE(name, value) static_assert((name) == (value), "the value of " #name)

SIZE(tenon_gc_table, 40);
FIELD(tenon_gc_table, size, 0, 4);
FIELD(tenon_gc_table, reserved, 4, 4);
FIELD(tenon_gc_table, allocate, 8, 8);
FIELD(tenon_gc_table, release, 16, 8);
FIELD(tenon_gc_table, trim, 24, 8);
FIELD(tenon_gc_table, usage, 32, 8);

SIZE(tenon_graph_value, 32);
FIELD(tenon_graph_value, size, 0, 4);
FIELD(tenon_graph_value, role, 4, 4);
FIELD(tenon_graph_value, buffer, 8, 8);
FIELD(tenon_graph_value, offset, 16, 8);
FIELD(tenon_graph_value, bytes, 24, 8);

SIZE(tenon_graph_command, 40);
FIELD(tenon_graph_command, size, 0, 4);
FIELD(tenon_graph_command, reserved, 4, 4);
FIELD(tenon_graph_command, kernel, 8, 8);
FIELD(tenon_graph_command, launch, 16, 8);
FIELD(tenon_graph_command, copy, 24, 8);
FIELD(tenon_graph_command, values, 32, 8);

SIZE(tenon_graph_description, 32);
FIELD(tenon_graph_description, size, 0, 4);
FIELD(tenon_graph_description, reserved, 4, 4);
FIELD(tenon_graph_description, command_count, 8, 4);
FIELD(tenon_graph_description, value_count, 12, 4);
FIELD(tenon_graph_description, commands, 16, 8);
FIELD(tenon_graph_description, values, 24, 8);

SIZE(tenon_graph_table, 32);
FIELD(tenon_graph_table, size, 0, 4);
FIELD(tenon_graph_table, reserved, 4, 4);
FIELD(tenon_graph_table, build, 8, 8);
FIELD(tenon_graph_table, launch, 16, 8);
FIELD(tenon_graph_table, release, 24, 8);

SIZE(tenon_native_stream, 32);
FIELD(tenon_native_stream, size, 0, 4);
FIELD(tenon_native_stream, reserved, 4, 4);
FIELD(tenon_native_stream, context, 8, 8);
FIELD(tenon_native_stream, device, 16, 8);
FIELD(tenon_native_stream, queue, 24, 8);

SIZE(tenon_interop_table, 72);
FIELD(tenon_interop_table, size, 0, 4);
FIELD(tenon_interop_table, reserved, 4, 4);
FIELD(tenon_interop_table, api, 8, 8);
FIELD(tenon_interop_table, begin_native, 16, 8);
FIELD(tenon_interop_table, end_native, 24, 8);
FIELD(tenon_interop_table, native_memory, 32, 8);
FIELD(tenon_interop_table, adopt_device, 40, 8);
FIELD(tenon_interop_table, adopt_stream, 48, 8);
FIELD(tenon_interop_table, adopt_buffer, 56, 8);
FIELD(tenon_interop_table, locate_buffer, 64, 8);

SIZE(tenon_operand_type, 32);
FIELD(tenon_operand_type, size, 0, 4);
FIELD(tenon_operand_type, dtype, 4, 4);
FIELD(tenon_operand_type, rank, 8, 4);
FIELD(tenon_operand_type, layout, 12, 4);
FIELD(tenon_operand_type, shape, 16, 8);
FIELD(tenon_operand_type, classes, 24, 8);

SIZE(tenon_signature, 48);
FIELD(tenon_signature, size, 0, 4);
FIELD(tenon_signature, version, 4, 4);
FIELD(tenon_signature, name, 8, 8);
FIELD(tenon_signature, operand_count, 16, 4);
FIELD(tenon_signature, attribute_count, 20, 4);
FIELD(tenon_signature, operands, 24, 8);
FIELD(tenon_signature, attribute_names, 32, 8);
FIELD(tenon_signature, attribute_values, 40, 8);

SIZE(tenon_tensor, 56);
FIELD(tenon_tensor, size, 0, 4);
FIELD(tenon_tensor, dtype, 4, 4);
FIELD(tenon_tensor, rank, 8, 4);
FIELD(tenon_tensor, reserved, 12, 4);
FIELD(tenon_tensor, buffer, 16, 8);
FIELD(tenon_tensor, allocation_offset, 24, 8);
FIELD(tenon_tensor, view_offset, 32, 8);
FIELD(tenon_tensor, shape, 40, 8);
FIELD(tenon_tensor, strides, 48, 8);

SIZE(tenon_scalar, 8);
FIELD(tenon_scalar, integer, 0, 8);
FIELD(tenon_scalar, real, 0, 8);

SIZE(tenon_bad_data, 16);
FIELD(tenon_bad_data, code, 0, 4);
FIELD(tenon_bad_data, reserved, 4, 4);
FIELD(tenon_bad_data, row, 8, 8);

SIZE(tenon_launch, 80);
FIELD(tenon_launch, size, 0, 4);
FIELD(tenon_launch, operand_count, 4, 2);
FIELD(tenon_launch, scalar_count, 6, 2);
FIELD(tenon_launch, operands, 8, 8);
FIELD(tenon_launch, scalars, 16, 8);
FIELD(tenon_launch, workspace, 24, 8);
FIELD(tenon_launch, workspace_offset, 32, 8);
FIELD(tenon_launch, workspace_bytes, 40, 8);
FIELD(tenon_launch, bad_data, 48, 8);
FIELD(tenon_launch, bad_data_offset, 56, 8);
FIELD(tenon_launch, correlation, 64, 8);
FIELD(tenon_launch, flags, 72, 8);

SIZE(tenon_operator, 32);
FIELD(tenon_operator, size, 0, 4);
FIELD(tenon_operator, version, 4, 4);
FIELD(tenon_operator, name, 8, 8);
FIELD(tenon_operator, operand_count, 16, 4);
FIELD(tenon_operator, scalar_count, 20, 4);
FIELD(tenon_operator, written, 24, 4);
FIELD(tenon_operator, integer_scalars, 28, 4);

SIZE(tenon_kernels_table, 48);
FIELD(tenon_kernels_table, size, 0, 4);
FIELD(tenon_kernels_table, reserved, 4, 4);
FIELD(tenon_kernels_table, prepare, 8, 8);
FIELD(tenon_kernels_table, workspace_size, 16, 8);
FIELD(tenon_kernels_table, launch, 24, 8);
FIELD(tenon_kernels_table, release, 32, 8);
FIELD(tenon_kernels_table, own_operator, 40, 8);

SIZE(tenon_host, 24);
FIELD(tenon_host, size, 0, 4);
FIELD(tenon_host, abi_major, 4, 2);
FIELD(tenon_host, abi_minor, 6, 2);
FIELD(tenon_host, log, 8, 8);
FIELD(tenon_host, fail, 16, 8);

SIZE(tenon_device_info, 320);
FIELD(tenon_device_info, size, 0, 4);
FIELD(tenon_device_info, kind, 4, 4);
FIELD(tenon_device_info, traits, 8, 8);
FIELD(tenon_device_info, memory_bytes, 16, 8);
FIELD(tenon_device_info, max_allocation_bytes, 24, 8);
FIELD(tenon_device_info, alignment, 32, 4);
FIELD(tenon_device_info, tail_padding, 36, 4);
FIELD(tenon_device_info, max_streams, 40, 4);
FIELD(tenon_device_info, max_events, 44, 4);
FIELD(tenon_device_info, generation, 48, 4);
FIELD(tenon_device_info, reserved, 52, 4);
FIELD(tenon_device_info, name, 56, 128);
FIELD(tenon_device_info, driver_version, 184, 64);
FIELD(tenon_device_info, sdk_version, 248, 64);
FIELD(tenon_device_info, max_inline_bytes, 312, 8);

SIZE(tenon_copy, 72);
FIELD(tenon_copy, size, 0, 4);
FIELD(tenon_copy, reserved, 4, 4);
FIELD(tenon_copy, target, 8, 8);
FIELD(tenon_copy, target_offset, 16, 8);
FIELD(tenon_copy, source, 24, 8);
FIELD(tenon_copy, source_offset, 32, 8);
FIELD(tenon_copy, bytes, 40, 8);
FIELD(tenon_copy, correlation, 48, 8);
FIELD(tenon_copy, flags, 56, 8);
FIELD(tenon_copy, data, 64, 8);

SIZE(tenon_plugin, 160);
FIELD(tenon_plugin, size, 0, 4);
FIELD(tenon_plugin, abi_major, 4, 2);
FIELD(tenon_plugin, abi_minor, 6, 2);
FIELD(tenon_plugin, name, 8, 8);
FIELD(tenon_plugin, count_devices, 16, 8);
FIELD(tenon_plugin, describe_device, 24, 8);
FIELD(tenon_plugin, open_device, 32, 8);
FIELD(tenon_plugin, close_device, 40, 8);
FIELD(tenon_plugin, allocate, 48, 8);
FIELD(tenon_plugin, deallocate, 56, 8);
FIELD(tenon_plugin, create_stream, 64, 8);
FIELD(tenon_plugin, destroy_stream, 72, 8);
FIELD(tenon_plugin, copy, 80, 8);
FIELD(tenon_plugin, record_event, 88, 8);
FIELD(tenon_plugin, query_event, 96, 8);
FIELD(tenon_plugin, wait_event, 104, 8);
FIELD(tenon_plugin, stream_wait_event, 112, 8);
FIELD(tenon_plugin, release_event, 120, 8);
FIELD(tenon_plugin, elapsed_time, 128, 8);
FIELD(tenon_plugin, find_table, 136, 8);
FIELD(tenon_plugin, free_memory, 144, 8);
FIELD(tenon_plugin, flush, 152, 8);

SIZE(tenon_profile_record, 48);
FIELD(tenon_profile_record, size, 0, 4);
FIELD(tenon_profile_record, graph_node, 4, 4);
FIELD(tenon_profile_record, correlation, 8, 8);
FIELD(tenon_profile_record, start, 16, 8);
FIELD(tenon_profile_record, end, 24, 8);
FIELD(tenon_profile_record, name, 32, 8);
FIELD(tenon_profile_record, engine, 40, 8);

SIZE(tenon_profiler_table, 40);
FIELD(tenon_profiler_table, size, 0, 4);
FIELD(tenon_profiler_table, reserved, 4, 4);
FIELD(tenon_profiler_table, start, 8, 8);
FIELD(tenon_profiler_table, stop, 16, 8);
FIELD(tenon_profiler_table, collect, 24, 8);
FIELD(tenon_profiler_table, read_clocks, 32, 8);

SIZE(tenon_file_transfer, 56);
FIELD(tenon_file_transfer, size, 0, 4);
FIELD(tenon_file_transfer, file, 4, 4);
FIELD(tenon_file_transfer, file_offset, 8, 8);
FIELD(tenon_file_transfer, buffer, 16, 8);
FIELD(tenon_file_transfer, buffer_offset, 24, 8);
FIELD(tenon_file_transfer, bytes, 32, 8);
FIELD(tenon_file_transfer, observe, 40, 8);
FIELD(tenon_file_transfer, user, 48, 8);

SIZE(tenon_storage_table, 24);
FIELD(tenon_storage_table, size, 0, 4);
FIELD(tenon_storage_table, reserved, 4, 4);
FIELD(tenon_storage_table, read, 8, 8);
FIELD(tenon_storage_table, write, 16, 8);

VALUE(TENON_OK, 0);
VALUE(TENON_INVALID_ARGUMENT, 1);
VALUE(TENON_UNSUPPORTED, 2);
VALUE(TENON_OUT_OF_MEMORY, 3);
VALUE(TENON_BUSY, 4);
VALUE(TENON_IO_ERROR, 5);
VALUE(TENON_DEVICE_LOST, 6);
VALUE(TENON_BOOL, 1);
VALUE(TENON_U8, 2);
VALUE(TENON_I8, 3);
VALUE(TENON_U16, 4);
VALUE(TENON_I16, 5);
VALUE(TENON_U32, 6);
VALUE(TENON_I32, 7);
VALUE(TENON_U64, 8);
VALUE(TENON_I64, 9);
VALUE(TENON_F16, 10);
VALUE(TENON_BF16, 11);
VALUE(TENON_F32, 12);
VALUE(TENON_F64, 13);
VALUE(TENON_C64, 14);
VALUE(TENON_F8_E5M2, 15);
VALUE(TENON_F8_E4M3, 16);
VALUE(TENON_F8_E8M0, 17);
VALUE(TENON_F8_E4M3FNUZ, 18);
VALUE(TENON_F8_E5M2FNUZ, 19);
VALUE(TENON_F4, 20);
VALUE(TENON_F6_E2M3, 21);
VALUE(TENON_F6_E3M2, 22);
VALUE(TENON_VALUE_INPUT, 1);
VALUE(TENON_VALUE_OUTPUT, 2);
VALUE(TENON_VALUE_CONSTANT, 3);
VALUE(TENON_VALUE_TEMPORARY, 4);
VALUE(TENON_LAYOUT_CONTIGUOUS, 1);
VALUE(TENON_LAYOUT_UNIT_INNER, 2);
VALUE(TENON_LAYOUT_STRIDED, 3);
VALUE(TENON_OPERAND_SMALL, 1);
VALUE(TENON_BAD_INDEX, 1);
VALUE(TENON_BAD_LABEL, 2);
VALUE(TENON_BAD_LENGTH, 3);
VALUE(TENON_KERNEL_GRAPH_SAFE, 1);
VALUE(TENON_KERNEL_NEEDS_WORKSPACE, 2);
VALUE(TENON_LOG_DEBUG, 0);
VALUE(TENON_LOG_INFO, 1);
VALUE(TENON_LOG_WARNING, 2);
VALUE(TENON_LOG_ERROR, 3);
VALUE(TENON_DEVICE_CPU, 1);
VALUE(TENON_DEVICE_ACCELERATOR, 2);
VALUE(TENON_DEVICE_SIMULATOR, 3);
VALUE(TENON_TRAIT_HOST_ADDRESSABLE, 1);
VALUE(TENON_TRAIT_COMPILES_PER_SHAPE, 2);
VALUE(TENON_TRAIT_SLOW_OFFSET_VIEWS, 4);
VALUE(TENON_TRAIT_DIVISIBLE_BUFFERS, 8);
VALUE(TENON_TRAIT_SPECIALISES, 16);
VALUE(TENON_TRAIT_BATCHES, 32);
VALUE(TENON_MEMORY_DEVICE, 1);
VALUE(TENON_MEMORY_PINNED, 2);
VALUE(TENON_EVENT_TIMED, 1);
VALUE(TENON_EVENT_LAZY, 2);
VALUE(TENON_COMMAND_INDEPENDENT, 1);
VALUE(TENON_ABI_MAJOR, 1);
VALUE(TENON_ABI_MINOR, 1);
VALUE(TENON_GC_VERSION, 1);
VALUE(TENON_GRAPH_VERSION, 1);
VALUE(TENON_NO_VALUE, 4294967295);
VALUE(TENON_INTEROP_VERSION, 1);
VALUE(TENON_KERNELS_VERSION, 1);
VALUE(TENON_PROFILER_VERSION, 1);
VALUE(TENON_STORAGE_VERSION, 1);
