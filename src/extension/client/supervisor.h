// The background worker that starts the engine, restarts it, and takes it down with the server.
#pragma once

namespace millrace {

void register_supervisor();

}  // namespace millrace
