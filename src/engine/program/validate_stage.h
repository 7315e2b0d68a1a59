// As validate.h, for the requests about groups and kept rows. A program that is given has passed its own check.
#pragma once

#include "engine/program/validate.h"

namespace millrace::engine {

void validate(const SieveRequest& sieve, const Program& program, const GroupShape& groups);
void validate(const LegRequest& leg);
// For a program whose source is rows of that shape.
void validate_source(const Program& program, const RowShape& rows);

// These give the shape of what the request makes.
JoinTableShape validate(const IndexRequest& index, const RowShape& rows);
RowShape validate(const CollectRequest& collect, const GroupShape& groups);
RowShape validate(const ArrangeRequest& arrange, const RowShape& rows);

}  // namespace millrace::engine
