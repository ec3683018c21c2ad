#pragma once

// Marks what Tenon's libraries export.
#define TENON_API __attribute__((visibility("default")))
