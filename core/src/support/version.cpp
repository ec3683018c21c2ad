#include "tenon/runtime.hpp"

std::string_view tenon::version() { return TENON_VERSION; }
