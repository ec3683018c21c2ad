#include <algorithm>
#include <set>
#include <span>
#include <sstream>

#include "render/render.hpp"
#include "src/support/printable.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

using detail::printable;

constexpr std::size_t page_width = 100;
constexpr std::size_t widest_cell = 44;
constexpr std::size_t most_rows = 12;

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::string cell(std::string_view text) {
  std::string shown = printable(text);
  if (width_of(shown) <= widest_cell) return shown;
  while (width_of(shown) > widest_cell - 3 || !starts_character(shown.back())) shown.pop_back();
  shown.pop_back();  // the first byte of a character, which may have lost the rest
  return shown + "...";
}

class Page {
 public:
  using Cells = std::vector<std::string>;

  std::string text() && { return std::move(text_); }

  void heading(std::string_view title) {
    text_ += (text_.empty() ? "" : "\n") + printable(title) + "\n";
  }

  // Wrapped, with `lead` before the first line and as much space before the others.
  void paragraph(const std::string& lead, std::string_view body) {
    std::istringstream words(printable(body));
    std::string line = lead;
    bool empty = true;
    for (std::string word; words >> word; empty = false) {
      if (!empty && width_of(line) + 1 + width_of(word) > page_width) {
        text_ += line + "\n";
        line = std::string(lead.size(), ' ');
      } else if (!empty) {
        line += ' ';
      }
      line += word;
    }
    text_ += line + "\n";
  }

  // The first row is the header. `text_columns` are aligned left and the others right.
  void table(std::vector<Cells> rows, std::size_t text_columns = 1, std::size_t limit = most_rows) {
    const std::size_t hidden = rows.size() - std::min(rows.size(), limit + 1);
    rows.resize(rows.size() - hidden);
    std::vector<std::size_t> widths(rows.front().size());
    for (Cells& row : rows) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        row[i] = cell(row[i]);
        widths[i] = std::max(widths[i], width_of(row[i]));
      }
    }
    for (const Cells& row : rows) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        const std::string padding(widths[i] - width_of(row[i]), ' ');
        text_ += "  " + (i < text_columns ? row[i] + padding : padding + row[i]);
      }
      text_ += "\n";
    }
    more(hidden);
  }

  // A table whose rows each have a long text on a line below.
  void table_with_notes(std::vector<Cells> rows, const Cells& notes, std::size_t text_columns,
                        std::size_t limit) {
    const std::size_t hidden = notes.size() - std::min(notes.size(), limit);
    rows.resize(rows.size() - hidden);
    Page plain;
    plain.table(std::move(rows), text_columns, limit);
    std::istringstream lines(std::move(plain).text());
    std::size_t row = 0;
    for (std::string line; std::getline(lines, line); ++row) {
      text_ += line + "\n";
      if (row > 0 && !notes[row - 1].empty()) paragraph("      ", notes[row - 1]);
    }
    more(hidden);
  }

  void more(std::size_t hidden) {
    if (hidden != 0) text_ += "  and " + count_text(hidden) + " more (--json lists all)\n";
  }

 private:
  std::string text_;
};

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::string path_text(const std::vector<std::string>& frames) {
  std::string text;
  for (const std::string& frame : frames) text += (text.empty() ? "" : " > ") + frame;
  return text;
}

void show_findings(Page& page, const Report& report) {
  page.heading(report.findings.empty() ? "Findings: none" : "Findings, costliest first");
  std::size_t number = 0;
  for (const Finding& finding : report.findings) {
    if (number != 0) page.paragraph("", "");
    ++number;
    page.paragraph((number < 10 ? "  " : " ") + std::to_string(number) + ". ",
                   finding.title + " [" + finding.kind + "]");
    page.paragraph("     Cost   ", duration_text(finding.cost) + ", " +
                                       percent_text(share(finding.cost, report.duration)) +
                                       " of the run");
    page.paragraph(
        "     Where  ",
        (finding.place.empty() ? "outside any span" : "in '" + path_text(finding.place) + "'") +
            (finding.device.empty() ? "" : ", on " + finding.device));
    const char* lead = "     Seen   ";
    for (const std::string& line : finding.evidence) {
      page.paragraph(lead, line);
      lead = "            ";
    }
    page.paragraph("     Fix    ", finding.fix);
  }
  std::set<std::string> kinds;
  for (const Finding& finding : report.minor_findings) kinds.insert(finding.kind);
  std::string minor;
  for (const std::string& kind : kinds) minor += (minor.empty() ? "" : ", ") + kind;
  if (minor.empty()) return;
  if (number != 0) page.paragraph("", "");
  page.paragraph("  ", "Seen, but minor (--json has them): " + minor);
}

std::string label_of(const Row& row) {
  switch (row.kind) {
    case Kind::graph:
      return row.name + " (whole graph)";
    case Kind::graph_node:
      return row.name + " (in a graph)";
    case Kind::fallback:
      return row.name + " (fallback)";
    case Kind::replay:
      return row.name + " (replay)";
    case Kind::inserted_wait:
      return row.name + " (inserted)";
    default:
      return row.name;
  }
}

void show_rows(Page& page, const char* title, const std::vector<Row>& rows, bool with_device,
               std::size_t limit) {
  if (rows.empty()) return;
  std::vector<Page::Cells> table{{"name", "device", "count", "total", "share", "median", "p99"}};
  for (const Row& row : rows) {
    table.push_back({label_of(row), row.device, count_text(row.time.count),
                     duration_text(row.time.total), percent_text(row.share),
                     duration_text(row.time.median), duration_text(row.time.p99)});
  }
  for (Page::Cells& cells : table) {
    if (!with_device) cells.erase(cells.begin() + 1);
  }
  page.heading(title);
  page.table(std::move(table), with_device ? 2 : 1, limit);
}

void show_shapes(Page& page, const Report& report) {
  if (report.shapes.empty()) return;
  std::vector<Page::Cells> table{
      {"name", "count", "total", "share", "median", "compute", "memory"}};
  Page::Cells notes;
  for (const Row& row : report.shapes) {
    const double seconds = row.time.total / 1e9;
    table.push_back(
        {label_of(row), count_text(row.time.count), duration_text(row.time.total),
         percent_text(row.share), duration_text(row.time.median),
         row.operations == 0 ? "-" : rate_text(share(row.operations, seconds), "FLOP/s"),
         rate_text(share(row.bytes, seconds), "B/s")});
    notes.push_back(row.shapes);
  }
  page.heading("Device time by shape");
  page.table_with_notes(std::move(table), notes, 1, 6);
}

void show_places(Page& page, const Report& report) {
  constexpr std::size_t most = 6;
  if (std::ranges::all_of(report.places, &std::vector<std::string>::empty, &Place::frames)) return;
  page.heading("Device time by the place that queued it");
  for (const Place& place : std::span(report.places).first(std::min(most, report.places.size()))) {
    std::string lead = percent_text(share(place.time, report.flame.time)) + "  ";
    lead.insert(0, 10 - std::min<std::size_t>(lead.size(), 10), ' ');
    page.paragraph(lead, place.frames.empty() ? "(no span)" : path_text(place.frames));
  }
  page.more(report.places.size() - std::min(most, report.places.size()));
}

void show_work_list(Page& page, const Report& report) {
  if (report.work_list.empty()) return;
  std::vector<Page::Cells> table{{"name", "device", "ran as", "total"}};
  Page::Cells notes;
  for (const MissingKernel& missing : report.work_list) {
    table.push_back({missing.name, missing.device, missing.route, duration_text(missing.time)});
    notes.push_back(missing.shapes);
  }
  page.heading("For the plugin's author: calls that had no kernel of their own");
  page.table_with_notes(std::move(table), notes, 3, 5);
}

void show_device(Page& page, const DeviceSummary& device) {
  page.heading("Device " + device.name + ": " + device.description + ", in use for " +
               duration_text(device.window));
  std::vector<Page::Cells> time{
      {"busy", duration_text(device.busy), percent_text(share(device.busy, device.window))}};
  for (const auto& idle : device.idle) {
    if (share(idle.time, device.window) < 0.0005) break;
    time.push_back({"idle: " + idle.label, duration_text(idle.time),
                    percent_text(share(idle.time, device.window))});
  }
  page.table(std::move(time));

  if (!device.copies.empty()) {
    std::vector<Page::Cells> table{{"direction", "count", "bytes", "bandwidth", "beside compute"}};
    for (const auto& copies : device.copies) {
      table.push_back({std::string(name_of(copies.direction)), count_text(copies.count),
                       bytes_text(copies.bytes),
                       bytes_text(1e9 * share(copies.bytes, copies.time)) + "/s",
                       percent_text(share(copies.overlapped, copies.time))});
    }
    page.heading("Copies on " + device.name);
    page.table(std::move(table));
  }
  if (device.peak_live > 0) {
    std::vector<Page::Cells> table{{"allocated in span", "count", "each", "total"}};
    if (device.held_earlier > 0)
      table.push_back({"(before the recording)", "", "", bytes_text(device.held_earlier)});
    for (const auto& holding : device.holdings) {
      table.push_back({holding.span.empty() ? "(no span)" : holding.span, count_text(holding.count),
                       bytes_text(holding.bytes_each),
                       bytes_text(holding.bytes_each * static_cast<double>(holding.count))});
    }
    page.heading("Peak memory on " + device.name + ": " + bytes_text(device.peak_live) + " live, " +
                 bytes_text(device.peak_reserved) + " reserved");
    page.table(std::move(table), 1, 5);
  }
}

std::string growth_text(double before, double after) {
  if (before <= 0) return "-";
  return (after >= before ? "+" : "") + percent_text(after / before - 1);
}

void show_changes(Page& page, const char* title, const std::vector<Change>& changes) {
  if (changes.empty()) return;
  std::vector<Page::Cells> table{
      {"name", "count A", "count B", "total A", "total B", "median A", "median B", "change"}};
  Page::Cells notes;
  for (const Change& change : changes) {
    notes.push_back(change.shapes);
    const auto time = [](const Spread& spread, double value) {
      return spread.count == 0 ? "-" : duration_text(value);
    };
    table.push_back(
        {change.name, count_text(change.before.count), count_text(change.after.count),
         time(change.before, change.before.total), time(change.after, change.after.total),
         time(change.before, change.before.median), time(change.after, change.after.median),
         change.after.count == 0    ? "gone"
         : change.before.count == 0 ? "new"
                                    : growth_text(change.before.median, change.after.median)});
  }
  page.heading(title);
  page.table_with_notes(std::move(table), notes, 1, most_rows);
}

}  // namespace

std::string to_terminal(const Report& report) {
  Page page;
  page.paragraph("", report.command);
  const int status = report.exit_status.value_or(0);
  page.paragraph("", duration_text(report.duration) + " recorded, " +
                         counted(report.events, "event") + ", " +
                         counted(report.processes, "process", "processes") +
                         (status == 0 ? "" : ", exit status " + std::to_string(status)));
  show_findings(page, report);
  if (const Spread& steps = report.steps; steps.count > 0) {
    page.heading("Steps");
    page.table({{"count", "fastest", "median", "p90", "p99", "slowest"},
                {count_text(steps.count), duration_text(steps.min), duration_text(steps.median),
                 duration_text(steps.p90), duration_text(steps.p99), duration_text(steps.max)}},
               0);
  }
  show_rows(page, "Device time by operator", report.operators, report.devices.size() > 1,
            most_rows);
  show_shapes(page, report);
  show_places(page, report);
  for (const DeviceSummary& device : report.devices) show_device(page, device);
  show_rows(page, "Your spans (host time)", report.spans, false, 8);
  show_rows(page, "Host time in Tenon", report.host, false, 8);
  show_work_list(page, report);
  return std::move(page).text();
}

std::string to_terminal(const Comparison& comparison) {
  Page page;
  const Spread& before = comparison.overall.before;
  const Spread& after = comparison.overall.after;
  const auto row = [](const char* name, double old_time, double new_time) {
    return Page::Cells{name, duration_text(old_time), duration_text(new_time),
                       growth_text(old_time, new_time)};
  };
  if (comparison.by_step) {
    page.heading("Steps");
    page.table({{"", "A", "B", "change"},
                {"count", count_text(before.count), count_text(after.count), "-"},
                row("median", before.median, after.median),
                row("p90", before.p90, after.p90),
                row("p99", before.p99, after.p99)});
  } else {
    page.heading("Whole runs (tenon::trace::mark_step in both would compare steps)");
    page.table({{"", "A", "B", "change"}, row("length", before.total, after.total)});
  }

  show_changes(page, "Device time by operator", comparison.operators);
  show_changes(page, "Device time by shape", comparison.shapes);
  if (!comparison.findings_gained.empty() || !comparison.findings_lost.empty())
    page.heading("Findings");
  for (const std::string& kind : comparison.findings_lost) page.paragraph("  only in A: ", kind);
  for (const std::string& kind : comparison.findings_gained) page.paragraph("  only in B: ", kind);
  return std::move(page).text();
}

}  // namespace tenon::profiler
