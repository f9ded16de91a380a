// Touches what AMD's GPUs have had bugs in or have timed differently: registers, local and private
// memory, atomics, calls, branches and each width of floating point.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

__attribute__((noinline)) float called(float x, int n) {
  for (int i = 0; i < n; i++) x = x * x + 1 / (x + i);
  return x;
}

kernel void probe(global float* f, global double* d, global half* h, global long* l, global int* n) {
  local float tile[256];
  volatile float own[40];
  int id = __builtin_amdgcn_workitem_id_x();
  float sums[48];
  tile[id] = f[id];
  __builtin_amdgcn_s_barrier();
#pragma unroll
  for (int i = 0; i < 48; i++) sums[i] = tile[(id + i) & 255] * f[i] + (float)h[i];
  own[n[0]] = called(sums[0], n[1]);
#pragma unroll
  for (int i = 0; i < 48; i++) f[id * i] = __builtin_fmaf(sums[i], sums[47 - i], own[n[2]]);
  if (id < n[3]) d[id] = d[0] / d[id] + __builtin_sqrt(d[1]);
  h[id] = h[0] * h[1] + h[2];
  l[id] = (l[0] << id) * l[1] + __sync_fetch_and_add(n, id / n[4]);
}
