// Sorts kept rows, and computes their window columns.
#pragma once

#include "engine/exec/chains.h"

namespace millrace::engine {

// Throws BadRequest.
Made arrange_rows(const std::shared_ptr<const KeptRows>& rows, const ArrangeRequest& request, Lane& lane,
                  Budget& budget);

}  // namespace millrace::engine
