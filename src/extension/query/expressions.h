// Makes and takes apart PostgreSQL's expressions, for rewriting a query.
#pragma once

#include "extension/pg/pool.h"
#include "protocol/program.h"

extern "C" {
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
}

namespace millrace::query {

List* list_of(std::initializer_list<void*> pointers);

Expr* call(Oid function, Oid type, std::initializer_list<void*> arguments);
Expr* integer(int32 value);
Expr* bigint(int64 value);
Expr* float8(double value);
Expr* boolean(bool value);
Expr* null_like(const void* model);
Expr* is_null(void* value);
Expr* is_not_null(void* value);
// `otherwise` may be null, for NULL.
Expr* when(void* condition, void* then, void* otherwise = nullptr);
Expr* coalesce(void* first, void* second);
// `argument` is null for count(*).
Aggref* aggregate_call(Oid function, Oid type, Expr* argument, Expr* filter = nullptr);
Expr* argument_of(const Aggref* call);

// Without the casts that change no bits.
Expr* without_labels(Expr* value);

struct Equality {
  Expr* left;
  Expr* right;
  Order order;
};

// Nothing unless the device can hash both sides.
std::optional<Equality> equality_of(Expr* condition);
std::optional<Order> order_of_equality(Oid equality_operator, Oid collation);

// A copy, with replace(node) in the place of each node for which that is not null.
template <class Type, class Replace>
Type* rewrite(Type* tree, Replace replace) {
  struct Mutator {
    static Node* visit(Node* node, void* context) {
      if (node == nullptr) return nullptr;
      void* other = (*static_cast<Replace*>(context))(node);
      return other != nullptr ? static_cast<Node*>(other) : compat::mutate(node, visit, context);
    }
  };
  return as<Type>(Mutator::visit(as_node(tree), &replace));
}

// Calls visit(node) from the top down, and goes below those for which it is true.
template <class Visit>
void each_node(const void* tree, Visit visit) {
  struct Walker {
    static bool step(Node* node, void* context) {
      return node != nullptr && (*static_cast<Visit*>(context))(node) && compat::walk(node, step, context);
    }
  };
  Walker::step(as_node(tree), &visit);
}

// Where a list has an equal node, or -1.
int position_in(const List* list, const void* node);
// The same, once the node has been added if need be.
int add_once(List*& list, void* node);

}  // namespace millrace::query
