#pragma clang diagnostic ignored "-Weverything"
#ifdef __HIP_DEVICE_COMPILE__
#define HIPDRV_SIDE __attribute__((device))
__attribute__((global)) void hipdrv_kernel() {}
#else
#define HIPDRV_SIDE
#endif
struct hipdrv_layout { char hipdrv_a; double hipdrv_b; int hipdrv_c : 3; char hipdrv_d : 3; };
HIPDRV_SIDE float hipdrv_function(float hipdrv_x) { return hipdrv_x * hipdrv_x + 0.1f; }
HIPDRV_SIDE int hipdrv_data = sizeof(hipdrv_layout) + 100 * __COUNTER__, hipdrv_zero;
HIPDRV_SIDE extern const int hipdrv_constant = 1;
