#include "extension/stages/stream.h"

#include "extension/query/expressions.h"

namespace millrace::stages {

Var* Outlet::add(WholeQuery& query, Expr* value, bool is_wide) {
  value = query::without_labels(value);
  for (const Column& each : columns) {
    if (each.is_wide == is_wide && equal(each.value, value)) return each.column;
  }
  Var* column = IsA(value, Var) && !is_wide ? castNode(Var, value) : query.add_column(value);
  columns.add({column, value, is_wide});
  return column;
}

void Outlet::add(const WholeQuery& query, const Bitmapset* ids) {
  for (int id = -1; (id = bms_next_member(ids, id)) >= 0;) {
    Var* column = query.facts(id).column;
    if (std::ranges::count(columns, column, &Column::column) == 0) columns.add({column, &column->xpr, false});
  }
}

void Outlet::want_first(const Key& key, uint64_t count) {
  if (count == 0 || count > kMaxLeaders) return;
  top = key;
  top_count = count;
}

}  // namespace millrace::stages
