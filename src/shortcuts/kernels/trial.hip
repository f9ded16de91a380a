// The trial's source. It has a little of all that joining must get right.
#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((device))
#define HELPER static DEVICE __attribute__((noinline))

__attribute__((constant)) float table[4] = {1, 2, 3};
DEVICE int calls;
DEVICE int *counter = &calls;
static DEVICE const int digits[12] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
extern __attribute__((shared)) float sized_at_launch[];

HELPER float leaf(float x) {
  ++*counter;
  return table[int(x) & 3];
}

HELPER float other(float x) { return x + digits[int(x) & 7]; }

// The code generator fuses these only if the options that it gets allow it to ignore the pragma.
KERNEL unfused(float *p, int n) {
#pragma clang fp contract(off)
  __attribute__((shared)) float own[32];
  own[n] = p[0] * p[1] + p[2];
  __builtin_amdgcn_s_barrier();
  *p = own[1] / sized_at_launch[n] + __builtin_fminf(p[3], p[4]);
}

template <int N> __attribute__((global)) void instance(float *p, int n) { *p = other(leaf(*p)) + "text"[n] + N; }
template __attribute__((global)) void instance<1>(float *, int);

KERNEL last(float *p) { *p = leaf(*p); }
