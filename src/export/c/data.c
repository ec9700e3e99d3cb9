//: AT
#define AT(b, i) (buffers[b].memory[r] + buffers[b].start + (i) * buffers[b].width)
//: noise
static uint64_t noise(int source, int r, long i) {
  uint64_t x = (((KEY * 65599ul + source) * 4099 + r) * 1000003 + repetition) * 0x9e3779b97f4a7c15 + i;
  for (int round = 0; round < 3; round++) x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 32;
}
//: whole
static double whole(uint64_t bits, uint64_t most) { return (bits % 2 ? -1.0 : 1.0) * (1 + bits / 2 % most); }
//: positive
static double positive(uint64_t bits, uint64_t most) { return 1 + bits / 2 % most; }
//: scalar
/* Neighbours differ, and none is 0 or 1. */
static long scalar(long n, long most) { return n %= 2 * most - 1, n < most - 1 ? n + 2 : most - 2 - n; }
//: f32
static uint64_t f32(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
//: f64
static uint64_t f64(double x) { return (union { double x; uint64_t bits; }){x}.bits; }
//: narrow
static uint64_t narrow(double x, int bits, int mantissa, int bias) {
  uint64_t sign = 1 << (bits - 1), infinity = sign - (1 << mantissa);
  if (isnan(x)) return sign - 1;
  if (bits == 16 && fabs(x) >= ldexp(2, bias)) return (x < 0 ? sign : 0) | infinity;
  int exponent = fabs(x) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(x);
  return (signbit(x) ? sign : 0) | (((exponent + bias - 1) << mantissa) + lrint(ldexp(fabs(x), mantissa - exponent)));
}
//: f16
static uint64_t f16(double x) { return narrow(x, 16, 10, 15); }
//: bf16
static uint64_t bf16(double x) { return narrow(x, 16, 7, 127); }
//: is_fnuz
static int is_fnuz;
//: fp8
static uint64_t fp8(double x, int mantissa, int bias) {
  uint64_t bits = narrow(x, 8, mantissa, bias + is_fnuz);
  return !is_fnuz ? bits : isnan(x) ? 0x80 : bits == 0x80 ? 0 : bits;
}
//: e4m3
static uint64_t e4m3(double x) { return fp8(x, 3, 7); }
//: e5m2
static uint64_t e5m2(double x) { return fp8(x, 2, 15); }
//: within
/* The result rounds, so it may be off by some units in the last place. */
static uint64_t within(uint64_t units, uint64_t got, uint64_t want) { return got - want + units <= 2 * units ? got : want; }
//: any_nan
static uint64_t any_nan(uint64_t mask, uint64_t largest, uint64_t got, uint64_t want) {
  return (got & mask) > largest && (want & mask) > largest ? got : want;
}
//: digests agreed
/* Results that round must still have the same bits on all ranks. */
static uint64_t (*digests)[RANKS];
static uint64_t agreed(uint64_t *digest, uint64_t bits) { return *digest = (*digest + bits) * 0x100000001b3 | 1, bits; }
static int ranks_disagree(void) {
  for (int k = 0; k < DIGESTS; k++)
    for (int r = 0, last = -1; r < RANKS; last = digests[k][r] ? r : last, r++)
      if (last >= 0 && digests[k][r] && digests[k][r] != digests[k][last])
        return fprintf(stderr, "ranks %d and %d got different bits from one all-reduce\n", last, r), 1;
  return 0;
}
//: WRITE EXPECT GUARDS
#define WRITE(b, from, to, bits) do { for (long i = from; i < to; i++) { \
  memcpy(VISIBLE(b, i), &(uint64_t){bits}, buffers[b].width); } COPY(AT, VISIBLE, b, from, to); } while (0)
#define EXPECT(b, from, to, bits) do { COPY(VISIBLE, AT, b, from, to); for (long i = from; i < to; i++) { \
  unsigned long got = 0, want = (memcpy(&got, VISIBLE(b, i), buffers[b].width), bits) & ~0ul >> (64 - 8 * buffers[b].width); \
  if (got != want) QUIT(1, "rank %d: %s[%ld]%s: expected 0x%lx, got 0x%lx", r, buffers[b].name, i, \
                        i < 0 || i >= buffers[b].count ? " (guard band)" : "", want, got); } } while (0)
#define GUARDS(DO, has_one_after) for (int b = 0; b < BUFFERS; b++) { long end = buffers[b].count, n = GUARD / buffers[b].width; \
  DO(b, -n, 0, noise(~b, r, i)); if (has_one_after) DO(b, end, end + n, noise(~b, r, i)); }
