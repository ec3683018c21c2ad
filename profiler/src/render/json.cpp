// The JSON forms, and the page, which is the report's JSON inside a template.
#include <cmath>
#include <nlohmann/json.hpp>

#include "page_template.hpp"
#include "render/render.hpp"

namespace tenon::profiler {
namespace {

using Json = nlohmann::ordered_json;

constexpr int json_version = 1;

// In ASCII, since JSON would let control characters above U+007E through to a terminal.
std::string text_of(const Json& json) { return json.dump(2, ' ', true) + "\n"; }

Json whole(double value) {
  return std::abs(value) < 1e18 ? Json(std::llround(value)) : Json(value);
}

Json ratio(double part, double total) {
  return total > 0 ? std::round(part / total * 1e6) / 1e6 : 0;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <typename Items, typename Convert>
Json list(const Items& items, Convert convert, std::size_t limit = SIZE_MAX) {
  Json array = Json::array();
  for (const auto& item : items) {
    if (array.size() < limit) array.push_back(convert(item));
  }
  return array;
}

Json spread_json(const Spread& spread) {
  return {{"count", spread.count},       {"total_ns", whole(spread.total)},
          {"min_ns", whole(spread.min)}, {"median_ns", whole(spread.median)},
          {"p90_ns", whole(spread.p90)}, {"p99_ns", whole(spread.p99)},
          {"max_ns", whole(spread.max)}};
}

Json row_json(const Row& row) {
  Json json{{"name", row.name}, {"kind", name_of(row.kind)}};
  if (is_work(row.kind)) json["device"] = row.device;
  json.update(spread_json(row.time));
  json["share"] = ratio(row.share, 1);
  if (!is_work(row.kind)) return json;
  if (!row.shapes.empty()) json["shapes"] = row.shapes;
  const auto rate = [&](double amount) {
    return whole(row.time.total > 0 ? 1e9 * amount / row.time.total : 0);
  };
  json.update({{"operations", whole(row.operations)},
               {"bytes", whole(row.bytes)},
               {"operations_per_second", rate(row.operations)},
               {"bytes_per_second", rate(row.bytes)}});
  return json;
}

Json place_json(const Place& place) {
  return {{"place", place.frames}, {"count", place.count}, {"total_ns", whole(place.time)}};
}

Json missing_json(const MissingKernel& missing) {
  return {{"name", missing.name},
          {"route", missing.route},
          {"shapes", missing.shapes},
          {"device", missing.device},
          {"reason", text_or_null(missing.reason)},
          {"count", missing.count},
          {"total_ns", whole(missing.time)}};
}

// Without the frames that are shorter than `least`.
Json flame_json(const Frame& frame, double least) {
  Json inner = Json::array();
  for (const Frame& each : frame.inner) {
    if (each.time >= least && each.time > 0) inner.push_back(flame_json(each, least));
  }
  return {{"name", frame.name}, {"total_ns", whole(frame.time)}, {"inner", inner}};
}

Json finding_json(const Finding& finding) {
  Json json{{"kind", finding.kind},
            {"title", finding.title},
            {"cost_ns", whole(finding.cost)},
            {"count", finding.count},
            {"span", text_or_null(finding.span)},
            {"place", finding.place},
            {"device", text_or_null(finding.device)},
            {"evidence", finding.evidence},
            {"fix", finding.fix}};
  if (!finding.op.empty()) json["operator"] = finding.op;
  if (!finding.shapes.empty()) json["shapes"] = finding.shapes;
  if (!finding.operand.empty()) {
    json["operand"] = finding.operand;
    json["dimension"] = finding.dimension;
    json["buckets"] = finding.buckets;
  }
  return json;
}

Json device_json(const DeviceSummary& device, std::size_t limit) {
  const auto idle = [](const DeviceSummary::Idle& entry) {
    return Json{{"cause", entry.cause}, {"label", entry.label}, {"time_ns", whole(entry.time)}};
  };
  const auto copies = [](const DeviceSummary::Copies& entry) {
    return Json{{"direction", name_of(entry.direction)},
                {"count", entry.count},
                {"bytes", whole(entry.bytes)},
                {"time_ns", whole(entry.time)},
                {"bytes_per_second", whole(entry.time > 0 ? 1e9 * entry.bytes / entry.time : 0)},
                {"overlap_share", ratio(entry.overlapped, entry.time)}};
  };
  const auto holding = [](const DeviceSummary::Holding& entry) {
    return Json{{"span", text_or_null(entry.span)},
                {"count", entry.count},
                {"bytes_each", whole(entry.bytes_each)}};
  };
  return {{"name", device.name},
          {"description", device.description},
          {"timing", device.timing},
          {"window_ns", whole(device.window)},
          {"busy_ns", whole(device.busy)},
          {"busy_share", ratio(device.busy, device.window)},
          {"idle", list(device.idle, idle)},
          {"copies", list(device.copies, copies)},
          {"memory",
           {{"peak_live_bytes", whole(device.peak_live)},
            {"peak_reserved_bytes", whole(device.peak_reserved)},
            {"peak_time_ns", whole(device.peak_time)},
            {"allocations", list(device.holdings, holding, limit)},
            {"earlier_bytes", whole(device.held_earlier)}}}};
}

Json report_json(const Report& report, std::size_t most_rows, std::size_t most_devices) {
  return {{"version", json_version},
          {"command", report.command},
          {"duration_ns", whole(report.duration)},
          {"processes", report.processes},
          {"events", report.events},
          {"dropped", report.dropped},
          {"complete", report.complete},
          {"exit_status", report.exit_status ? Json(*report.exit_status) : Json()},
          {"warnings", report.warnings},
          {"findings", list(report.findings, finding_json)},
          {"minor_findings", list(report.minor_findings, finding_json)},
          {"overhead_ns", whole(report.overhead)},
          {"background_cost_ns", whole(report.background_cost)},
          {"steps", spread_json(report.steps)},
          {"operators", list(report.operators, row_json, most_rows)},
          {"shapes", list(report.shapes, row_json, most_rows)},
          {"places", list(report.places, place_json, most_rows)},
          {"work_list", list(report.work_list, missing_json, most_rows)},
          {"devices",
           list(
               report.devices, [&](const auto& device) { return device_json(device, most_rows); },
               most_devices)},
          {"spans", list(report.spans, row_json, most_rows)},
          {"host", list(report.host, row_json, most_rows)}};
}

Json series_json(const Series& series) {
  return list(series, [](const Point& point) { return Json::array({whole(point.x), point.y}); });
}

// Items refer to one list of texts, so that a long name is there once.
Json timeline_json(const Timeline& timeline) {
  Json texts = Json::array();
  std::map<std::string, std::size_t> indices;
  const auto index = [&](const std::string& text) {
    const auto [entry, added] = indices.try_emplace(text, texts.size());
    if (added) texts.push_back(text);
    return entry->second;
  };
  const auto item_json = [&](const Timeline::Item& item) {
    return Json::array({item.start - timeline.start, item.end - item.start,
                        index(std::string(name_of(item.kind))), index(item.name),
                        index(item.detail), item.merged});
  };
  const Json lines = list(timeline.lines, [&](const Timeline::Line& line) {
    return Json{
        {"label", line.label}, {"depth", line.depth}, {"items", list(line.items, item_json)}};
  });
  return {{"step", timeline.step + 1},
          {"label", timeline.label},
          {"length", timeline.end - timeline.start},
          {"texts", texts},
          {"lines", lines}};
}

Json change_json(const Change& change) {
  return {{"name", change.name},
          {"shapes", text_or_null(change.shapes)},
          {"a", spread_json(change.before)},
          {"b", spread_json(change.after)},
          {"change", change.in_both() ? ratio(change.growth(), 1) : Json()},
          {"gated", change.gated}};
}

}  // namespace

std::string to_json(const Report& report) {
  return text_of(report_json(report, SIZE_MAX, SIZE_MAX));
}

std::string to_json(const Comparison& comparison) {
  const Json json{
      {"version", json_version},
      {"overall", change_json(comparison.overall)},
      {"operators", list(comparison.operators, change_json)},
      {"shapes", list(comparison.shapes, change_json)},
      {"warnings", {{"a", comparison.warnings_before}, {"b", comparison.warnings_after}}},
      {"findings_gained", comparison.findings_gained},
      {"findings_lost", comparison.findings_lost}};
  return text_of(json);
}

std::string to_html(const Report& report) {
  constexpr std::size_t most_rows = 300;
  Json data = report_json(report, most_rows, charted_devices);
  data["device_count"] = report.devices.size();
  data["most_rows"] = most_rows;
  for (std::size_t i = 0; i < data["devices"].size(); ++i) {
    const DeviceSummary& device = report.devices[i];
    data["devices"][i]["series"] = {{"utilisation", series_json(device.utilisation)},
                                    {"live", series_json(device.live)},
                                    {"reserved", series_json(device.reserved)}};
  }
  data["step_medians"] = series_json(report.step_medians);
  data["step_maxima"] = series_json(report.step_maxima);
  data["counters"] = list(report.counters, [](const Report::Counter& counter) {
    return Json{{"name", counter.name}, {"values", series_json(counter.values)}};
  });
  data["timelines"] = list(report.timelines, timeline_json);
  data["flame"] = flame_json(report.flame, report.flame.time / 2000);

  // Without a '<', no text can end the element that holds the data.
  std::string escaped;
  for (const char c : data.dump()) escaped += c == '<' ? std::string("\\u003c") : std::string(1, c);
  constexpr std::string_view marker = "{{data}}";
  std::string page(page_template);
  return page.replace(page.find(marker), marker.size(), escaped);
}

}  // namespace tenon::profiler
