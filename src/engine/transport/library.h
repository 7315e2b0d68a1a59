// A shared library that the engine can do without.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

namespace millrace::engine {

// It is never unloaded, since it may have started threads.
class Library {
 public:
  explicit Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <class Signature>
  Signature* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Signature*>(address);
  }

 private:
  void* handle_;
};

}  // namespace millrace::engine
