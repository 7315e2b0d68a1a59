// What a collation makes of each character in lower() or upper(), found out by asking it.
#pragma once

#include "extension/pg/pool.h"

namespace millrace {

// The words of a CaseMap, which last for the life of the process.
std::span<const Word> case_map(Oid collation, bool to_upper);

// By PostgreSQL's own function, in the current memory context.
Bytes change_case(Bytes text, Oid collation, bool to_upper);

}  // namespace millrace
