#include "extension/sql/summary.h"

namespace millrace {
namespace {

// Less than this is left out, unless it is a table.
constexpr double kLeastShare = 0.01;

struct Line {
  const char* step;
  const char* tables;
  bool is_table;
  bool is_held_back;  // of the lines that are no table's
  double weight = 0;
  // Of the scans or steps that have an obstacle, the dearest tells.
  std::optional<Obstacle> obstacle = {};
  double obstacle_weight = -1;
  Vec<Oid> scanned = {};
  Vec<Oid> held_back = {};

  void blame(const Finding& finding, double finding_weight) {
    if (is_table) held_back.add_once(finding.scanned);
    if (finding_weight <= obstacle_weight) return;
    obstacle_weight = finding_weight;
    obstacle = finding.obstacle;
    if (std::strcmp(obstacle->remedy, kSeeAbove) == 0) obstacle->remedy = "See the other rows.";
    if (is_table && std::strcmp(finding.relation, tables) != 0)
      obstacle->reason = psprintf("in %s, %s", finding.relation, obstacle->reason);
  }

  const char* reason() const {
    if (scanned.size() <= 1) return obstacle->reason;
    return psprintf("%u of the %u partitions read are held back: %s", held_back.size(), scanned.size(),
                    obstacle->reason);
  }
};

Line& line_of(Vec<Line>& lines, const Finding& finding) {
  const bool is_table = finding.kind == Finding::kScan || finding.kind == Finding::kOfScan;
  const Line fresh{is_table ? "scan" : finding.step, finding.tables, is_table, !is_table && finding.obstacle};
  Line* found = std::ranges::find_if(lines, [&](const Line& line) {
    return line.is_held_back == fresh.is_held_back && std::strcmp(line.step, fresh.step) == 0 &&
           std::strcmp(line.tables, fresh.tables) == 0;
  });
  return found != lines.end() ? *found : lines[lines.add(fresh)];
}

// A whole query has one cost, so its tables are weighed by their sizes.
Vec<Line> merge(const Vec<Finding>& findings) {
  const bool whole = runs_whole(findings);
  Vec<Line> lines;
  double weight = 0;
  for (const Finding& finding : findings) {
    if (finding.kind == Finding::kQuery || finding.is_moot ||
        (whole && finding.kind != Finding::kScan && !finding.is_of_route))
      continue;
    Line& line = line_of(lines, finding);
    if (finding.kind != Finding::kOfScan) line.weight += weight = whole ? finding.blocks : finding.own_cost;
    if (finding.kind == Finding::kScan) line.scanned.add_once(finding.scanned);
    if (finding.obstacle && (!whole || finding.is_of_route)) line.blame(finding, weight);
  }
  // The address keeps equals in the order of execution.
  Vec<const Line*> order;
  for (const Line& line : lines) order.add(&line);
  std::ranges::sort(order, {}, [](const Line* line) { return std::pair(-line->weight, line); });
  Vec<Line> sorted;
  for (const Line* line : order) sorted.add(*line);
  return sorted;
}

void add_row(const SetResult& result, const char* step, const char* tables, std::optional<double> share,
             std::optional<Obstacle> obstacle) {
  result.add({share ? std::optional(Int32GetDatum(std::lround(*share * 100))) : std::nullopt, text_or_null(step),
              text_or_null(tables), BoolGetDatum(!obstacle), text_or_null(obstacle ? obstacle->reason : nullptr),
              text_or_null(obstacle ? obstacle->remedy : nullptr)});
}

}  // namespace

void add_summary(const Vec<Finding>& findings, const SetResult& result) {
  const Vec<Line> lines = merge(findings);
  double total = 0;
  for (const Line& line : lines) total += line.weight;
  for (const Line& line : lines) {
    const double share = total > 0 ? line.weight / total : 0;
    if (!line.is_table && share < kLeastShare) continue;
    add_row(result, line.step, line.tables, share,
            line.obstacle ? std::optional(Obstacle{line.reason(), line.obstacle->remedy}) : std::nullopt);
  }
  if (!findings.empty() && findings[0].kind == Finding::kQuery)
    add_row(result, "query", nullptr, std::nullopt, findings[0].obstacle);
}

}  // namespace millrace
