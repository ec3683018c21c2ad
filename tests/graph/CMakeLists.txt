# The planner is private to the core, so its test compiles it in.
tenon_add_test(graph_test
  SOURCES buckets_test.cpp cache_test.cpp fusion_test.cpp capture_test.cpp equivalence_test.cpp plan_test.cpp
    placeholders_test.cpp
    ${PROJECT_SOURCE_DIR}/core/src/graphs/arena_plan.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)
target_include_directories(graph_test PRIVATE ${PROJECT_SOURCE_DIR}/core/src)
