// Hints for the values that PostgreSQL refuses before any check of ours sees them: those out of a setting's range.
#pragma once

namespace millrace::settings {

void install_hints();

}  // namespace millrace::settings
