// For loops that are unrolled to keep arrays in a GPU's registers. PoCL would take seconds for that.
#ifdef POCL_DEVICE_ADDRESS_BITS
#undef UNROLL
#define UNROLL _Pragma("nounroll")
#endif
