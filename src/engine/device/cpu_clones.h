// For the CPU's loops that the compiler makes vector instructions of: one copy for each width of vector.
#pragma once

// Clang cannot both clone and flatten.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define MILLRACE_CLONED __attribute__((target_clones("default", "arch=x86-64-v3", "arch=x86-64-v4"), flatten))
#else
#define MILLRACE_CLONED
#endif
