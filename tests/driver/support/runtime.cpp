// Stands in for the HIP runtime: prints each fat binary that the program registers.
#include <stdint.h>
#include <string.h>
#include <unistd.h>

struct Wrapper {
  uint32_t magic, version;
  const char* bundle;
};

static uint64_t next_number(const char*& at) {
  uint64_t number;
  memcpy(&number, at, 8);
  at += 8;
  return number;
}

extern "C" {
void** __hipRegisterFatBinary(const Wrapper* wrapper) {
  // The new offload driver does not put its -fgpu-rdc fat binary on a page of its own.
  const uintptr_t alignment = __clang_major__ >= 22 ? 1 : 4096;
  if (wrapper->magic != 0x48495046 || (uintptr_t)wrapper->bundle % alignment != 0) _exit(3);
  const char* at = wrapper->bundle + 24;
  uint64_t end = 0;
  for (uint64_t count = next_number(at); count > 0; count--) {
    uint64_t offset = next_number(at), size = next_number(at), id_length = next_number(at);
    at += id_length;
    if (offset + size > end) end = offset + size;
  }
  if (write(1, wrapper->bundle, end) != (ssize_t)end) _exit(4);
  static void* handle;
  return &handle;
}
void __hipUnregisterFatBinary() {}
void __hipRegisterFunction() {}
void __hipRegisterVar() {}
void __hipRegisterManagedVar() {}
void __hipRegisterSurface() {}
void __hipRegisterTexture() {}
void __hipPopCallConfiguration() {}
void hipLaunchKernel() {}
}
