// A kernel that needs none of HIP's headers.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

__attribute__((global)) void kernel(int *values, int at) {
  if (at) values[at] += at;
}
