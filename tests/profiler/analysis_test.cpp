// The report's numbers and the findings' rules, on traces with exact times.
#include "analysis/comparison.hpp"
#include "render/render.hpp"
#include "rings/clock_map.hpp"
#include "traces.hpp"

namespace tenon::profiler {
namespace {

template <typename Body>
Report report_on_steps(int count, Body body) {
  return Synthetic().steps(count, body).report();
}

// A kernel for which the thread waits.
void compute(Synthetic& run, std::int64_t length = ms) {
  run.kernel("matmul", length);
  run.now += length;
}

TEST(Report, TimesOperatorsAndSteps) {
  const Report report =
      report_on_steps(100, [](Synthetic& run, int step) { compute(run, (step + 1) * ms); });
  ASSERT_EQ(report.operators.size(), 1U);
  for (const Spread& time : {report.operators[0].time, report.steps}) {
    EXPECT_EQ(time.count, 100U);
    EXPECT_THAT((std::vector{time.total, time.min, time.median, time.p90, time.p99, time.max}),
                ElementsAre(5050 * ms, ms, 50 * ms, 90 * ms, 99 * ms, 100 * ms));
  }
  EXPECT_EQ(report.timelines[0].step, 49);
  EXPECT_THAT(report.findings, IsEmpty());
}

TEST(Report, SplitsIdleTimeByCauseAndIgnoresOtherThreads) {
  Synthetic run;
  const auto saver = run.writer.add_thread(1, 2, "saver");
  run.writer.begin(saver, 0, Kind::save, run.writer.intern("model"));
  run.writer.end(saver, 100 * ms);
  compute(run, 10 * ms);
  run.open(Kind::fallback, "sort", {run.on_compute});
  run.host(Kind::compile, "sort", 5 * ms, {run.on_device});
  run.now += 3 * ms;
  run.close();
  run.now += 2 * ms;
  compute(run, 10 * ms);
  run.now += 7 * us;
  compute(run, 10 * ms);

  const DeviceSummary device = run.report().devices.at(0);
  EXPECT_EQ(device.busy, 30 * ms);
  EXPECT_EQ(device.window, 40 * ms + 7 * us);
  std::vector<std::pair<std::string, double>> idle;
  for (const auto& entry : device.idle) idle.emplace_back(entry.cause, entry.time);
  EXPECT_EQ(
      idle,
      (decltype(idle){
          {"compile", 5 * ms}, {"host_fallback", 3 * ms}, {"host", 2 * ms}, {"launch", 7 * us}}));
}

TEST(Report, MeasuresCopiesAndTheirOverlap) {
  Synthetic run;
  run.kernel("matmul", ms);
  run.work(run.transfer, Kind::upload, "upload", 4 * ms, {{Key::bytes, 8'000'000}});
  const DeviceSummary device = run.report().devices.at(0);
  ASSERT_EQ(device.copies.size(), 1U);
  EXPECT_EQ(device.copies[0].bytes, 8'000'000);
  EXPECT_EQ(device.copies[0].time, 4 * ms);
  EXPECT_EQ(device.copies[0].overlapped, ms);
  EXPECT_EQ(device.busy, 4 * ms);
}

TEST(Report, SaysWhatMakesUpThePeak) {
  Synthetic run;
  std::int64_t live = 7;  // from before the recording
  const auto change = [&](const char* span, std::int64_t id, std::int64_t bytes) {
    run.now += us;
    run.open(Kind::span, span);
    run.mark(Kind::memory, {run.on_device,
                            {Key::id, id},
                            {Key::bytes, bytes},
                            {Key::live, live += bytes},
                            {Key::reserved, 4096}});
    run.close();
  };
  change("early", 1, 500);
  change("early", 1, -500);
  change("weights", 1, 100);
  change("weights", 2, 100);
  change("logits", 3, 900);
  change("logits", 3, -900);
  change("late", 4, 50);
  const DeviceSummary device = run.report().devices.at(0);
  EXPECT_EQ(device.peak_live, 1107);
  EXPECT_EQ(device.peak_reserved, 4096);
  EXPECT_EQ(device.held_earlier, 7);
  ASSERT_EQ(device.holdings.size(), 2U);
  EXPECT_EQ(device.holdings[0].span, "logits");
  EXPECT_EQ(device.holdings[1].span, "weights");
  EXPECT_EQ(device.holdings[1].count, 2U);
}

TEST(Report, PageStaysSmallHoweverLongTheRunOrItsSteps) {
  for (const int steps : {1, 20'000}) {
    const Report report = report_on_steps(steps, [&](Synthetic& run, int step) {
      for (int i = 0; i < 20'000 / steps; ++i) {
        run.kernel("kernel " + std::to_string((step + i) % 5000), us);
        run.now += 2 * us;
      }
    });
    EXPECT_LT(to_html(report).size(), 300'000U);
  }
}

Report compiles_for(const std::vector<std::int64_t>& extents, bool after_warmup) {
  return report_on_steps(static_cast<int>(extents.size()), [&](Synthetic& run, int step) {
    run.host(Kind::compile, "matmul", 3 * ms,
             {run.on_device,
              {Key::after_warmup, after_warmup},
              {Key::operand, "a"},
              {Key::dimension, 1},
              {Key::extent, extents[step]}});
    compute(run);
  });
}

TEST(Findings, RecompileNamesTheDimensionAndItsBuckets) {
  const Report report = compiles_for({17, 30, 100}, true);
  ASSERT_THAT(kinds_found(report), ElementsAre("recompile"));
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.cost, 9 * ms);
  EXPECT_EQ(finding.span, "loop");
  EXPECT_EQ(finding.operand, "a");
  EXPECT_EQ(finding.dimension, 1);
  EXPECT_THAT(finding.buckets, ElementsAre(32, 128));
}

TEST(Findings, RecompileWithoutAWarmUpNeedsSizesThatBucketsWouldSpare) {
  EXPECT_THAT(kinds_found(compiles_for({20, 21, 22, 23, 24, 25, 26, 27}, false)),
              ElementsAre("recompile"));
  EXPECT_THAT(kinds_found(compiles_for({1, 2, 4, 8, 16, 32, 64, 128}, false)), IsEmpty());
  EXPECT_THAT(kinds_found(compiles_for({17, 30, 100}, false)), IsEmpty());
}

TEST(Findings, DeviceSyncIsLeftAloneWhereItIsRareAndSeveralStreamsAreBusy) {
  const auto syncs = [](int every, int busy) {
    return report_on_steps(20, [=](Synthetic& run, int step) {
      run.kernel("matmul", ms);
      if (step % every == 0) {
        run.host(Kind::device_sync, "wait", ms, {run.on_device, {Key::busy_streams, busy}});
      } else {
        run.now += ms;
      }
      run.now += 100 * us;
    });
  };
  const Report report = syncs(5, 1);
  ASSERT_THAT(kinds_found(report), ElementsAre("device_sync"));
  EXPECT_EQ(all_findings(report)[0].cost, 400 * us);  // not the 4 ms for which the device worked
  EXPECT_THAT(kinds_found(syncs(1, 2)), ElementsAre("device_sync"));
  EXPECT_THAT(kinds_found(syncs(5, 2)), IsEmpty());
  EXPECT_THAT(kinds_found(syncs(20, 1)), IsEmpty());
}

TEST(Findings, HostReadMustDrainTheStreamInMostSteps) {
  const auto reads = [](int every, bool drains) {
    return kinds_found(report_on_steps(20, [=](Synthetic& run, int step) {
      compute(run);
      if (step % every == 0)
        run.host(Kind::host_wait, host_read_name, us, {run.on_compute, {Key::drains, drains}});
    }));
  };
  EXPECT_THAT(reads(1, true), ElementsAre("host_read"));
  EXPECT_THAT(reads(1, false), IsEmpty());
  EXPECT_THAT(reads(5, true), IsEmpty());
}

TEST(Findings, AWaitIsNotBlamedForTheStallThatFollowsIt) {
  const Report report = report_on_steps(20, [](Synthetic& run, int) {
    run.host(Kind::loader_stall, "stall", 5 * ms);
    run.kernel("matmul", ms);
    run.host(Kind::host_wait, host_read_name, ms + us, {run.on_compute, {Key::drains, 1}});
  });
  ASSERT_THAT(kinds_found(report), ElementsAre("loader_starved", "host_read"));
  ASSERT_EQ(report.minor_findings.size(), 1U);
  EXPECT_EQ(report.minor_findings[0].cost, 19 * us);
}

TEST(Findings, PageableCopySparesSmallCopiesSetUpAndCheckpoints) {
  const auto staged = [](std::int64_t bytes, int steps, Kind around) {
    return kinds_found(report_on_steps(20, [=](Synthetic& run, int step) {
      run.open(around, "around");
      for (int i = 0; step < steps && i < 20; ++i)
        run.host(Kind::staging, "staging", 100 * us, {{Key::bytes, bytes}});
      run.close();
      compute(run);
    }));
  };
  EXPECT_THAT(staged(1 << 20, 20, Kind::span), ElementsAre("pageable_copy"));
  EXPECT_THAT(staged(256, 20, Kind::span), IsEmpty());
  EXPECT_THAT(staged(1 << 20, 1, Kind::span), IsEmpty());
  EXPECT_THAT(staged(1 << 20, 20, Kind::save), IsEmpty());
}

TEST(Findings, LoaderStarvesOnlyADeviceThatRunsDry) {
  const auto stalls = [](std::int64_t kernel_length) {
    return report_on_steps(20, [=](Synthetic& run, int) {
      run.kernel("matmul", kernel_length);
      run.host(Kind::loader_stall, "stall", 3 * ms);
    });
  };
  const Report report = stalls(ms);
  ASSERT_THAT(kinds_found(report), ElementsAre("loader_starved"));
  EXPECT_EQ(report.findings[0].cost,
            18 * 2 * ms);  // the first step sets up; no work follows the last
  EXPECT_THAT(kinds_found(stalls(3 * ms)), IsEmpty());
}

TEST(Findings, LaunchBoundNeedsShortEagerKernelsWithGaps) {
  const auto launches = [](std::int64_t length, std::int64_t gap, bool replayed) {
    return kinds_found(report_on_steps(20, [=](Synthetic& run, int) {
      for (int i = 0; i < 50; ++i) {
        run.kernel("add", length, replayed);
        run.now += length + gap;
      }
    }));
  };
  EXPECT_THAT(launches(2 * us, 4 * us, false), ElementsAre("launch_bound"));
  EXPECT_THAT(launches(2 * us, 4 * us, true), IsEmpty());
  EXPECT_THAT(launches(200 * us, 4 * us, false), IsEmpty());
  EXPECT_THAT(launches(10 * us, us, false), IsEmpty());
  EXPECT_THAT(launches(2 * us, ms, false), IsEmpty());  // the host is busy with something else
}

TEST(Findings, ChurnIsNotACacheThatGrowsAndIsEmptiedOnce) {
  const auto frees = [](bool each_step) {
    return kinds_found(report_on_steps(20, [=](Synthetic& run, int step) {
      run.host(Kind::driver_allocation, "allocate", 50 * us,
               {run.on_device, {Key::bytes, 1 << 20}});
      compute(run);
      for (int i = 0; i < (each_step ? 1 : step == 19 ? 20 : 0); ++i) {
        run.host(Kind::driver_free, "free", 50 * us, {run.on_device, {Key::bytes, 1 << 20}});
      }
    }));
  };
  EXPECT_THAT(frees(true), ElementsAre("allocator_churn"));
  EXPECT_THAT(frees(false), IsEmpty());
}

TEST(Findings, AreRankedByCostWithEvidenceAndAFix) {
  const Report report = report_on_steps(10, [](Synthetic& run, int) {
    run.mark(Kind::explicit_wait, {run.on_compute, {Key::redundant, 1}});
    run.mark(Kind::explicit_wait, {run.on_compute});
    run.host(Kind::compile, "add", ms,
             {run.on_device, {Key::after_warmup, 1}, {Key::cause, "a new dtype"}});
    run.host(Kind::fallback, "sort", 2 * ms, {run.on_compute, {Key::cause, "no such kernel"}});
  });
  ASSERT_THAT(kinds_found(report), ElementsAre("host_fallback", "recompile", "redundant_wait"));
  EXPECT_THAT(report.findings[0].evidence[0], HasSubstr("no such kernel"));
  EXPECT_THAT(report.findings[1].evidence[0], HasSubstr("a new dtype"));
  for (const Finding& finding : all_findings(report)) {
    EXPECT_EQ(finding.count, 10U);
    EXPECT_THAT(finding.fix, Not(IsEmpty()));
  }
}

TEST(Findings, AReadIsReportedOnlyWhereTheDeviceLosesATenthToIt) {
  const auto reads = [](std::int64_t idle) {
    return report_on_steps(20, [=](Synthetic& run, int) {
      run.kernel("matmul", 10 * ms);
      run.host(Kind::host_wait, host_read_name, 10 * ms, {run.on_compute, {Key::drains, 1}});
      run.now += idle;
    });
  };
  EXPECT_THAT(reads(ms / 2).findings, IsEmpty());
  EXPECT_THAT(reads(2 * ms).findings, ElementsAre(::testing::Field(&Finding::kind, "host_read")));
}

TEST(Findings, WastedWorkMustBeALargePartOfTheWork) {
  const auto wasting = [](Key flag, std::int64_t length) {
    return report_on_steps(20, [=](Synthetic& run, int) {
      run.work(run.compute, Kind::kernel, "copy", length,
               {{flag, 1},
                {Key::shapes, run.writer.intern_value("f32[8,8]")},
                {Key::site, run.writer.intern_value("model\nlayer")}});
      run.now += length;
      compute(run, 10 * ms);
    });
  };
  for (const auto& [flag, kind] : {std::pair{Key::repeated, "repeated_work"},
                                   {Key::layout, "layout_copies"},
                                   {Key::chained, "unfused_chain"}}) {
    const Report report = wasting(flag, 5 * ms);
    ASSERT_THAT(kinds_found(report), ElementsAre(kind));
    EXPECT_EQ(report.findings[0].cost, 19 * 5 * ms);  // the first step sets up
    EXPECT_EQ(report.findings[0].shapes, "f32[8,8]");
    EXPECT_THAT(report.findings[0].place, ElementsAre("model", "layer"));
    EXPECT_THAT(kinds_found(wasting(flag, ms)), IsEmpty());
  }
}

TEST(Findings, TheProgramIsNotBlamedForALoweringsCopies) {
  const Report report = report_on_steps(20, [](Synthetic& run, int) {
    run.work(run.compute, Kind::kernel, "copy", ms,
             {{Key::layout, 1},
              {Key::site, run.writer.intern_value("lowering of convolution: f32[8]")}});
    run.now += ms;
  });
  EXPECT_THAT(kinds_found(report), IsEmpty());
  EXPECT_EQ(report.work_list.size(), 1U);
}

TEST(Findings, TheLateRankIsTheOneThatWaitsLeast) {
  const auto waiting = [](std::int64_t first_wait) {
    Synthetic run;
    run.writer.add_process(2, {"synthetic"});
    const auto other = run.writer.add_thread(2, 2, "main");
    run.steps(20, [&](Synthetic&, int) {
      compute(run, 10 * ms);
      run.host(Kind::collective, "all_reduce", first_wait);
      run.writer.begin(other, run.now - ms, Kind::collective, run.writer.intern("all_reduce"),
                       {{Key::rank, 1}});
      run.writer.end(other, run.now);
    });
    return run.report();
  };
  const Report report = waiting(10 * ms);
  ASSERT_THAT(kinds_found(report), ElementsAre("late_rank"));
  EXPECT_THAT(report.findings[0].title, HasSubstr("rank 1"));
  EXPECT_THAT(kinds_found(waiting(ms)), IsEmpty());
}

TEST(Comparison, AnotherMixOfShapesIsNotASlowerOperator) {
  const auto run_with = [](int large_count, std::int64_t large) {
    return report_on_steps(5, [=](Synthetic& run, int) {
      for (int i = 0; i < 5; ++i) {
        run.work(run.compute, Kind::kernel, "matmul", i < large_count ? large : ms,
                 {{Key::shapes, run.writer.intern_value(i < large_count ? "large" : "small")}});
        run.now += 20 * ms;
      }
    });
  };
  const Report base = run_with(1, 8 * ms);
  EXPECT_THAT(compare(base, run_with(4, 8 * ms)).slower_than(10), IsEmpty());
  const Comparison slower = compare(base, run_with(1, 12 * ms));
  ASSERT_EQ(slower.slower_than(10).size(), 1U);
  EXPECT_EQ(slower.slower_than(10)[0]->shapes, "large");
}

TEST(Comparison, GatesOnStepsAndMajorOperatorsOnly) {
  const auto run_with = [](std::int64_t major, std::int64_t minor, std::int64_t step,
                           const char* last) {
    return report_on_steps(5, [=](Synthetic& run, int) {
      run.kernel("major", major);
      run.work(run.transfer, Kind::kernel, "minor", minor);
      run.now += step / 2;
      run.kernel(last, ms);
      run.now += step / 2;
    });
  };
  const Report base = run_with(ms, us, 10 * ms, "last");
  const auto slower = [&](const Report& other, double percent) {
    std::vector<std::string> names;
    const Comparison comparison = compare(base, other);
    for (const Change* change : comparison.slower_than(percent)) names.push_back(change->name);
    return names;
  };
  EXPECT_THAT(slower(base, 0), IsEmpty());
  EXPECT_THAT(slower(run_with(ms, us, 12 * ms, "last"), 10), ElementsAre("step"));
  EXPECT_THAT(slower(run_with(ms, us, 12 * ms, "last"), 20), IsEmpty());
  EXPECT_THAT(slower(run_with(2 * ms, 9 * us, 10 * ms, "renamed"), 10), ElementsAre("major"));
}

TEST(ClockMap, FollowsOffsetAndChangingDriftThroughALongRun) {
  // An hour off; 200 ppm fast for the first 100 s, and 100 ppm slow after that.
  const auto device = [](std::int64_t host) {
    const std::int64_t early = std::min(host, 100'000 * ms);
    return 3'600'000 * ms + host + early / 5000 - (host - early) / 10'000;
  };
  detail::ClockMap map;
  for (std::int64_t host = 0; host <= 110'000 * ms; host += 5 * ms) map.add(device(host), host);
  for (std::int64_t host = 123; host < 110'000 * ms; host += 777 * ms) {
    ASSERT_NEAR(map.to_host(device(host)), host, 2);
  }
}

}  // namespace
}  // namespace tenon::profiler
