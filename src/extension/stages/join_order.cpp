// Orders the joins of a relation as it runs. The input that promises the fewest rows is scanned first and kept, so its
// true size and its keys are known when the next is chosen. Only the last is never kept.

#include "extension/query/algebra.h"
#include "extension/stages/opener.h"

namespace millrace::stages {
namespace {

using query::Attachment;
using query::list_of;
using query::Rel;

// Expressions that must all be equal.
struct Class {
  struct Member {
    Expr* value;
    Bitmapset* columns;
    bool is_placed;
  };

  Order order;
  Vec<Member> members;
  Vec<Reducer> reducers;
  double domain;
};

struct Condition {
  Expr* test;
  Bitmapset* columns;
  bool goes_first;  // even before a probe that drops most rows
  bool is_placed;
};

// Some of the inputs, joined. Within it, every member of a class that it could compute has been found equal.
struct Part {
  Stream stream;
  Bitmapset* columns;
  Expr** keys;             // for each class, what stands for its members here, or null
  Kept* rows;              // once it is kept
  List* reduced_by = NIL;  // the key columns of other parts
};

class JoinOrder {
 public:
  JoinOrder(Opener& opener, query::JoinRel& join, std::span<const Reducer> reducers)
      : opener_(opener), stages_(opener.stages()), query_(stages_.query()), join_(join) {
    for (Rel* input : join.inputs) inputs_.add(input);
    for (const Attachment& attachment : join.attachments) attachments_.add(attachment);
    for (Expr* test : items<Expr>(join.conditions)) add_condition(test);
    for (const Reducer& reducer : reducers) {
      if (!bms_is_empty(query_.columns_in(reducer.key)))
        classes_[class_of(reducer.key, reducer.order)].reducers.add(reducer);
    }
  }

  Stream run() {
    Part part = open_next();
    while (!inputs_.empty()) {
      place(part, true);
      if (attachments_feed_keys()) attach_ready(part);
      keep(part);
      parts_.add(part);
      part = open_next();
    }
    place(part, true);
    while (!parts_.empty()) {
      attach_ready(part);
      join_parts(part);
      if (!parts_.empty())
        absorb(part, *std::ranges::min_element(parts_, {}, [](const Part& each) { return each.rows->rows; }));
      place(part, true);
    }
    attach_ready(part);
    if (!attachments_.empty() || !std::ranges::all_of(conditions_, &Condition::is_placed))
      query_.refuse("a subquery that depends on the outer row in this way");
    return part.stream;
  }

 private:
  void add_condition(Expr* test) {
    const std::optional<query::Equality> equality = query::equality_of(test);
    Bitmapset* columns = query_.columns_in(test);
    const bool is_local =
        std::ranges::any_of(inputs_, [&](const Rel* input) { return bms_is_subset(columns, input->columns); });
    if (!equality || is_local || bms_is_empty(query_.columns_in(equality->left)) ||
        bms_is_empty(query_.columns_in(equality->right)) || equal(equality->left, equality->right)) {
      conditions_.add({test, columns, goes_first(test, columns), false});
      return;
    }
    const uint32_t kept = class_of(equality->left, equality->order);
    const uint32_t merged = class_of(equality->right, equality->order);
    if (kept == merged) return;
    for (const Class::Member& member : std::exchange(classes_[merged].members, {})) classes_[kept].members.add(member);
    classes_[kept].domain = std::max(classes_[kept].domain, classes_[merged].domain);
  }

  // A comparison of a table's column with a constant costs less than a probe, and lets the cache skip ranges.
  bool goes_first(const Expr* test, const Bitmapset* columns) const {
    constexpr double kSelective = 0.35;
    if (!IsA(test, OpExpr) || bms_num_members(columns) != 1) return bms_is_empty(columns);
    const query::ColumnFacts& facts = query_.facts(bms_singleton_member(columns));
    return facts.table != nullptr && facts.table->rows <= kSelective * facts.table->tuples &&
           repr_of(facts.column->vartype, facts.column->vartypmod).shape() == Shape::kWord &&
           query::position_in(castConstNode(OpExpr, test)->args, facts.column) >= 0;
  }

  uint32_t class_of(Expr* value, Order order) {
    for (uint32_t i = 0; i < classes_.size(); ++i) {
      if (classes_[i].order == order &&
          std::ranges::any_of(classes_[i].members, [&](const Class::Member& each) { return equal(each.value, value); }))
        return i;
    }
    Class fresh{order, {}, {}, query_.domain_of(value)};
    fresh.members.add({value, query_.columns_in(value), false});
    return classes_.add(fresh);
  }

  // The best that is known for each of an input's keys.
  Vec<Reducer> reducers_for(const Rel& input, bool with_parts) {
    Vec<Reducer> reducers;
    for (uint32_t i = 0; i < classes_.size(); ++i) {
      const Class& each = classes_[i];
      const Class::Member* member = std::ranges::find_if(
          each.members, [&](const Class::Member& one) { return bms_is_subset(one.columns, input.columns); });
      if (member == each.members.end()) continue;
      std::optional<Reducer> best;
      const auto offer = [&](const std::optional<Reducer>& other) {
        best = other && (!best || other->share < best->share) ? other : best;
      };
      for (const Reducer& given : each.reducers) offer(given);
      for (const Part& part : parts_) {
        if (with_parts && part.keys[i] != nullptr) offer(reducer_of(part, i));
      }
      if (best) reducers.add({member->value, each.order, best->rows, best->column, best->share});
    }
    return reducers;
  }

  std::optional<Reducer> reducer_of(const Part& part, uint32_t number) {
    return opener_.reducer(nullptr, classes_[number].order, part.rows, castNode(Var, part.keys[number]),
                           classes_[number].domain);
  }

  Part open_next() {
    const auto promise = [&](const Rel* input) {
      // Groups are worth having early if a HAVING may leave few. Otherwise they gain by waiting for reducers.
      double rows = input->kind == Rel::Kind::kGroups && selectivity_within(*input) == 1 ? input->bulk : input->rows;
      for (const Reducer& reducer : reducers_for(*input, true)) rows *= reducer.share;
      return rows;
    };
    Rel** next = inputs_.size() == 1 ? inputs_.begin() : std::ranges::min_element(inputs_, {}, promise);
    Rel& input = **next;
    std::shift_left(next, inputs_.end(), 1);
    inputs_.remove_last();

    // A table's own conditions come before its reducers, and the parts are joined to it at once.
    const bool is_table = input.kind == Rel::Kind::kTable;
    const Vec<Reducer> reducers = reducers_for(input, !is_table);
    Part part{opener_.open(input, is_table ? Vec<Reducer>() : reducers), bms_copy(input.columns),
              palloc0_array(Expr*, classes_.size()), nullptr};
    if (!is_table && input.kind != Rel::Kind::kUnion) part.stream.rows *= selectivity_within(input);
    place(part, false);
    if (is_table) opener_.reduce(part.stream, reducers);
    join_parts(part);
    return part;
  }

  // PostgreSQL's own guess at a condition that it knows nothing of.
  double selectivity_within(const Rel& input) const {
    return std::ranges::any_of(
               conditions_,
               [&](const Condition& each) { return !each.is_placed && bms_is_subset(each.columns, input.columns); })
               ? 1.0 / 3
               : 1;
  }

  // Adds the conditions that have become possible.
  void place(Part& part, bool all) {
    for (Condition& condition : conditions_) {
      if (condition.is_placed || !(condition.goes_first || all) || !bms_is_subset(condition.columns, part.columns))
        continue;
      part.stream.add({Step::Kind::kFilter, condition.test});
      condition.is_placed = true;
    }
    for (uint32_t i = 0; i < classes_.size(); ++i) {
      for (Class::Member& member : classes_[i].members) {
        if (member.is_placed || !bms_is_subset(member.columns, part.columns)) continue;
        member.is_placed = true;
        if (part.keys[i] != nullptr) {
          part.stream.add({Step::Kind::kEqual, part.keys[i], member.value, classes_[i].order});
        } else {
          part.keys[i] = member.value;
        }
      }
    }
  }

  // The classes that two parts share, that which lets the fewest rows through first.
  Vec<uint32_t> shared_classes(const Part& outer, const Part& inner) {
    Vec<uint32_t> shared;
    for (uint32_t i = 0; i < classes_.size(); ++i) {
      if (outer.keys[i] != nullptr && inner.keys[i] != nullptr) shared.add(i);
    }
    if (shared.size() > 1)
      std::ranges::sort(shared, {}, [&](uint32_t i) { return std::pair(share_of(inner, i), -classes_[i].domain); });
    return shared;
  }

  double share_of(const Part& part, uint32_t number) {
    const std::optional<Reducer> reducer = reducer_of(part, number);
    return reducer ? reducer->share : 1;
  }

  const KeptIndex* index_for(const Part& inner, std::span<const uint32_t> shared) {
    List* columns = NIL;
    Vec<Order> orders;
    for (const uint32_t number : shared.first(std::min<size_t>(shared.size(), kMaxJoinKeys))) {
      columns = lappend(columns, inner.keys[number]);
      orders.add(classes_[number].order);
    }
    return stages_.index(*inner.rows, columns, orders, true);
  }

  // How many rows a join gives for each of its outer side.
  double growth_of(const Part& outer, const Part& inner) {
    const Vec<uint32_t> shared = shared_classes(outer, inner);
    if (shared.empty()) return HUGE_VAL;
    return share_of(inner, shared[0]) * inner.rows->rows / std::max(index_for(inner, shared)->distinct, 1.0);
  }

  // A part whose join would multiply the rows waits for a later input, and only reduces this one.
  void join_parts(Part& part) {
    constexpr double kSelective = 0.3;
    while (!parts_.empty()) {
      Part& best = *std::ranges::min_element(parts_, {}, [&](const Part& each) { return growth_of(part, each); });
      const double growth = growth_of(part, best);
      if (growth == HUGE_VAL) return;
      if (!inputs_.empty() && part.stream.rows * growth > 1.5 * part.stream.rows + best.rows->rows) break;
      if (growth > kSelective) place(part, true);
      absorb(part, best);
      part.stream.rows *= growth;
      place(part, false);
    }
    Vec<Reducer> reducers;
    for (const Part& other : parts_) {
      const Vec<uint32_t> shared = shared_classes(part, other);
      if (shared.empty() || list_member_ptr(part.reduced_by, other.keys[shared[0]])) continue;
      if (std::optional<Reducer> reducer = reducer_of(other, shared[0])) {
        part.reduced_by = lappend(part.reduced_by, reducer->column);
        reducer->key = part.keys[shared[0]];
        reducers.add(*reducer);
      }
    }
    opener_.reduce(part.stream, reducers);
  }

  void absorb(Part& part, Part& inner) {
    if (part.stream.probes >= kMostProbes) keep(part);
    const Vec<uint32_t> shared = shared_classes(part, inner);
    Step step{.kind = Step::Kind::kJoin, .join = JoinKind::kInner};
    if (shared.empty()) {
      Outlet outlet;
      Var* constant = outlet.add(query_, query::boolean(true));
      keep(inner, outlet);
      const Order order = Order::kWord;
      step.index = stages_.index(*inner.rows, list_of({constant}), {&order, 1}, true);
      step.keys = list_of({query::boolean(true)});
      part.stream.rows *= inner.rows->rows;
    } else {
      step.index = index_for(inner, shared);
    }
    for (uint32_t i = 0; i < std::min(shared.size(), kMaxJoinKeys); ++i)
      step.keys = lappend(step.keys, part.keys[shared[i]]);
    step.inner = inner.rows;
    part.stream.add(step);
    for (uint32_t i = kMaxJoinKeys; i < shared.size(); ++i)
      part.stream.add({Step::Kind::kEqual, part.keys[shared[i]], inner.keys[shared[i]], classes_[shared[i]].order});

    for (uint32_t i = 0; i < classes_.size(); ++i)
      part.keys[i] = part.keys[i] != nullptr ? part.keys[i] : inner.keys[i];
    part.columns = bms_add_members(part.columns, inner.columns);
    part.reduced_by = list_concat(part.reduced_by, inner.reduced_by);
    std::shift_left(&inner, parts_.end(), 1);
    parts_.remove_last();
  }

  // With the columns and the keys that are still wanted, besides those of the outlet.
  void keep(Part& part, Outlet outlet = {}) {
    Bitmapset* wanted = bms_copy(join_.needed);
    for (const Condition& condition : conditions_)
      wanted = bms_add_members(wanted, condition.is_placed ? nullptr : condition.columns);
    for (const Attachment& attachment : attachments_)
      wanted = bms_join(wanted, query_.columns_in(attachment.conditions));
    for (uint32_t i = 0; i < classes_.size(); ++i) {
      bool is_open =
          std::ranges::any_of(parts_, [&](const Part& other) { return &other != &part && other.keys[i] != nullptr; });
      for (const Class::Member& member : classes_[i].members) {
        is_open |= !member.is_placed;
        wanted = bms_add_members(wanted, member.is_placed ? nullptr : member.columns);
      }
      if (part.keys[i] != nullptr)
        part.keys[i] = is_open ? &outlet.add(query_, part.keys[i], classes_[i].order == Order::kWide)->xpr : nullptr;
    }
    outlet.add(query_, bms_int_members(wanted, part.columns));

    part.rows = stages_.keep(part.stream, outlet);
    part.stream = Stream::of(part.rows);
  }

  bool attachments_feed_keys() const {
    Bitmapset* of_inputs = nullptr;
    for (const Rel* input : join_.inputs) of_inputs = bms_add_members(of_inputs, input->columns);
    return std::ranges::any_of(classes_, [&](const Class& each) {
      return each.members.size() > 1 && std::ranges::any_of(each.members, [&](const Class::Member& member) {
               return !member.is_placed && !bms_is_subset(member.columns, of_inputs);
             });
    });
  }

  void attach_ready(Part& part) {
    for (uint32_t i = 0; i < attachments_.size();) {
      const Attachment next = attachments_[i];
      if (!bms_is_subset(bms_del_members(query_.columns_in(next.conditions), next.inner->columns), part.columns)) {
        ++i;
        continue;
      }
      attach(part, next);
      std::shift_left(attachments_.begin() + i, attachments_.end(), 1);
      attachments_.remove_last();
      place(part, true);
    }
  }

  void attach(Part& part, const Attachment& attachment) {
    Rel& inner = *attachment.inner;
    Vec<query::Equality> keys;
    List* residual = NIL;
    for (Expr* condition : items<Expr>(attachment.conditions)) {
      const std::optional<query::Equality> key =
          keys.size() < kMaxJoinKeys ? query::split_equality(query_, condition, inner.columns) : std::nullopt;
      if (key) keys.add(*key);
      if (!key) residual = lappend(residual, condition);
    }
    const auto domain_of = [&](const query::Equality& key) {
      return std::max(query_.domain_of(key.left), domain_within(key.right));
    };
    std::ranges::sort(keys, std::greater(), domain_of);

    // A small outer side goes first, so that only the inner rows with its keys are kept.
    Vec<Reducer> reducers;
    if ((!keys.empty() && inner.bulk > 2 * part.stream.rows) || part.stream.probes >= kMostProbes) {
      Outlet outlet;
      for (query::Equality& key : keys) key.right = &outlet.add(query_, key.right, key.order == Order::kWide)->xpr;
      keep(part, outlet);
      for (const query::Equality& key : keys) {
        if (const auto reducer =
                opener_.reducer(key.left, key.order, part.rows, castNode(Var, key.right), domain_of(key)))
          reducers.add(*reducer);
      }
    }

    Outlet outlet;
    Step step{.kind = Step::Kind::kJoin,
              .value = residual != NIL ? make_ands_explicit(residual) : nullptr,
              .join = attachment.kind};
    if (keys.empty()) keys.add({query::boolean(true), query::boolean(true), Order::kWord});
    List* columns = NIL;
    Vec<Order> orders;
    for (const query::Equality& key : keys) {
      columns = lappend(columns, outlet.add(query_, key.left, key.order == Order::kWide));
      orders.add(key.order);
      step.keys = lappend(step.keys, key.right);
    }
    outlet.add(query_,
               bms_int_members(bms_add_members(query_.columns_in(residual), read_after(attachment)), inner.columns));
    if (bms_is_member(attachment.present->varattno, read_after(attachment)))
      outlet.columns.add({attachment.present, query::boolean(true), false});

    step.inner = stages_.keep(opener_.open(inner, reducers), outlet);
    step.index = stages_.index(*step.inner, columns, orders, residual != NIL || passes_every_match(attachment.kind));
    part.stream.add(step);
    part.columns = bms_add_member(part.columns, attachment.present->varattno);
    if (!passes_every_match(attachment.kind)) return;
    part.columns = bms_add_members(part.columns, inner.columns);
    part.stream.rows = std::max(part.stream.rows, std::min(step.inner->rows, part.stream.rows * step.inner->rows /
                                                                                 std::max(step.index->distinct, 1.0)));
  }

  // A sample misses most values of a column whose equal values lie together, so any that it equals may tell better.
  double domain_within(const Expr* value) const {
    for (const Class& each : classes_) {
      if (std::ranges::any_of(each.members, [&](const Class::Member& member) { return equal(member.value, value); }))
        return each.domain;
    }
    return query_.domain_of(value);
  }

  Bitmapset* read_after(const Attachment& attachment) const {
    Bitmapset* read = bms_add_members(query_.columns_in(join_.conditions), join_.needed);
    for (const Attachment& other : attachments_) {
      if (other.inner != attachment.inner) read = bms_join(read, query_.columns_in(other.conditions));
    }
    return read;
  }

  Opener& opener_;
  Stages& stages_;
  WholeQuery& query_;
  const query::JoinRel& join_;
  // What is still to be done.
  Vec<Rel*> inputs_;
  Vec<Attachment> attachments_;
  Vec<Condition> conditions_;
  Vec<Class> classes_;
  Vec<Part> parts_;
};

}  // namespace

Stream open_join(Opener& opener, query::JoinRel& join, std::span<const Reducer> reducers) {
  return JoinOrder(opener, join, reducers).run();
}

}  // namespace millrace::stages
