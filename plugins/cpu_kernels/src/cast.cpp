// Copying a row from any dtype to any other.
#include <cmath>
#include <type_traits>

#include "rows.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::cpu {
namespace {

// Calls `visit` with a value of the C++ type of an integer dtype, or of f64.
template <typename Visit>
void with_type(tenon_dtype dtype, Visit visit) {
  switch (dtype) {
    case TENON_BOOL:
      return visit(bool{});
    case TENON_U8:
      return visit(std::uint8_t{});
    case TENON_I8:
      return visit(std::int8_t{});
    case TENON_U16:
      return visit(std::uint16_t{});
    case TENON_I16:
      return visit(std::int16_t{});
    case TENON_U32:
      return visit(std::uint32_t{});
    case TENON_I32:
      return visit(std::int32_t{});
    case TENON_U64:
      return visit(std::uint64_t{});
    case TENON_I64:
      return visit(std::int64_t{});
    default:
      return visit(double{});
  }
}

bool is_float(tenon_dtype dtype) { return hal::contains(hal::dtypes::floats, dtype); }

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

// Casts by way of `Wide`, which holds every value of the source exactly.
template <typename Wide>
void cast_through(Row source, Row target, Index n) {
  Wide values[run_length];
  RunBuffer buffer;
  if (is_float(source.dtype)) {
    const float* floats = read(source, n, buffer);
    std::transform(floats, floats + n, values, convert<Wide, float>);
  } else {
    with_type(source.dtype, [&]<typename T>(T) {
      // Any byte but 0 counts as true.
      using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
      for (Index i = 0; i < n; ++i) {
        values[i] = convert<Wide>(static_cast<T>(source.as<Stored>()[i * source.stride]));
      }
    });
  }
  if (is_float(target.dtype)) {
    std::transform(values, values + n, buffer.values, convert<float, Wide>);
    write(buffer, target, n);
  } else {
    with_type(target.dtype, [&]<typename T>(T) {
      for (Index i = 0; i < n; ++i) target.as<T>()[i * target.stride] = convert<T>(values[i]);
    });
  }
}

void cast_run(Row source, Row target, Index n) {
  if (is_float(source.dtype) && is_float(target.dtype)) {
    RunBuffer buffer;
    write(read(source, n, staging(target, buffer)), target, n);
  } else if (is_float(source.dtype) || source.dtype == TENON_F64) {
    cast_through<double>(source, target, n);
  } else if (source.dtype == TENON_U64) {
    cast_through<std::uint64_t>(source, target, n);
  } else {
    cast_through<std::int64_t>(source, target, n);
  }
}

}  // namespace

void copy_row(Row source, Row target, Index n) {
  if (source.dtype != target.dtype) {
    for (Index i = 0; i < n; i += run_length) {
      cast_run(source.from(i), target.from(i), std::min(run_length, n - i));
    }
  } else if (source.stride == 1 && target.stride == 1) {
    std::copy_n(source.data, n * hal::element_size(source.dtype), target.data);
  } else {
    with_bits(source.dtype, [=]<typename Bits>(Bits) {
      for (Index i = 0; i < n; ++i) {
        target.as<Bits>()[i * target.stride] = source.as<Bits>()[i * source.stride];
      }
    });
  }
}

}  // namespace tenon::cpu
