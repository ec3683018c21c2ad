// The generator Philox4x32-10 of Salmon, Moraes, Dror and Shaw.

// The uniform numbers 2 * pair and 2 * pair + 1 of a seed and a counter, each in [0, 1).
DEVICE void uniform_pair(u64 seed, u64 counter, u64 pair, float* even, float* odd) {
  u32 key0 = (u32)seed;
  u32 key1 = (u32)(seed >> 32);
  u32 word0 = (u32)(pair >> 1);
  u32 word1 = (u32)(pair >> 33);
  u32 word2 = (u32)counter;
  u32 word3 = (u32)(counter >> 32);
  for (int pass = 0; pass < 10; ++pass) {
    const u64 product0 = (u64)word0 * 0xd2511f53u;
    const u64 product2 = (u64)word2 * 0xcd9e8d57u;
    word0 = (u32)(product2 >> 32) ^ word1 ^ key0;
    word1 = (u32)product2;
    word2 = (u32)(product0 >> 32) ^ word3 ^ key1;
    word3 = (u32)product0;
    key0 += 0x9e3779b9u;
    key1 += 0xbb67ae85u;
  }
  *even = (float)(((pair & 1) ? word2 : word0) >> 8) * 0x1p-24f;
  *odd = (float)(((pair & 1) ? word3 : word1) >> 8) * 0x1p-24f;
}
