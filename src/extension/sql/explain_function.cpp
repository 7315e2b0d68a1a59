// millrace_explain() and millrace_explain_summary(), which plan a query as EXPLAIN does.

#include "extension/planner/hooks.h"
#include "extension/sql/summary.h"

extern "C" {
#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(millrace_explain);
PG_FUNCTION_INFO_V1(millrace_explain_summary);
}

namespace millrace {
namespace {

using Form = void(const Vec<Finding>& findings, const SetResult& result);

void add_details(const Vec<Finding>& findings, const SetResult& result) {
  const auto figure = [](Cost cost) {
    return cost > 0 ? std::optional(Float8GetDatum(std::round(cost * 100) / 100)) : std::nullopt;
  };
  for (const Finding& finding : std::span(findings.begin(), runs_whole(findings) ? 1 : findings.size())) {
    if (finding.kind == Finding::kWork) continue;
    const std::optional<Obstacle>& obstacle = finding.obstacle;
    result.add({text_or_null(finding.step), text_or_null(finding.relation), BoolGetDatum(!obstacle),
                text_or_null(obstacle ? obstacle->reason : nullptr),
                text_or_null(obstacle ? obstacle->remedy : nullptr), figure(finding.ours), figure(finding.theirs)});
  }
}

// A syntax error's position is in the argument, not in the statement that called us.
void point_into_argument(void* text) {
  if (const int position = geterrposition(); position > 0) {
    errposition(0);
    internalerrposition(position);
    internalerrquery(static_cast<const char*>(text));
  }
}

void explain(const char* text, Form* form, const SetResult& result) {
  List* statements = pg_parse_query(text);
  if (list_length(statements) != 1)
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("millrace_explain() takes exactly one query"));
  List* queries = pg_analyze_and_rewrite_fixedparams(items<RawStmt>(statements)[0], text, nullptr, 0, nullptr);
  int cursor_options = CURSOR_OPT_PARALLEL_OK;
  if (IsA(items<RawStmt>(statements)[0]->stmt, DeclareCursorStmt)) {
    const auto* cursor = castNode(DeclareCursorStmt, items<Query>(queries)[0]->utilityStmt);
    cursor_options = cursor->options;
    queries = QueryRewrite(castNode(Query, cursor->query));
  }
  for (Query* query : items<Query>(queries)) {
    if (query->commandType == CMD_UTILITY) {
      if (query->querySource != QSRC_ORIGINAL) continue;  // a rule's NOTIFY
      ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("millrace_explain() cannot take a utility command"),
              errhint("Give it a SELECT, INSERT, UPDATE, DELETE, MERGE or DECLARE."));
    }
    Inquiry planning{query, cursor_options, CurrentMemoryContext, {}};
    PlannedStmt* plan = plan_with_notes(planning, text);
    // Starting the executor checks the caller's privileges.
    QueryDesc* started =
        CreateQueryDesc(plan, text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver, nullptr, nullptr, 0);
    ExecutorStart(started, EXEC_FLAG_EXPLAIN_ONLY);
    form(examine_plan(started->planstate, planning), result);
    ExecutorEnd(started);
    FreeQueryDesc(started);
  }
}

Datum answer(FunctionCallInfo fcinfo, Form* form) {
  char* query = text_to_cstring(PG_GETARG_TEXT_PP(0));
  ErrorContextCallback context{error_context_stack, point_into_argument, query};
  error_context_stack = &context;
  explain(query, form, SetResult(fcinfo));
  error_context_stack = context.previous;
  PG_RETURN_VOID();
}

}  // namespace
}  // namespace millrace

Datum millrace_explain(PG_FUNCTION_ARGS) { return millrace::answer(fcinfo, millrace::add_details); }
Datum millrace_explain_summary(PG_FUNCTION_ARGS) { return millrace::answer(fcinfo, millrace::add_summary); }
