// The generator Philox4x32-10 of Salmon, Moraes, Dror and Shaw.

// The word of one element of `random`.
DEVICE u32 philox(u64 seed, u64 counter, u64 element) {
  u32 key0 = AS(u32, seed);
  u32 key1 = AS(u32, seed >> 32);
  u32 word0 = AS(u32, element >> 2);
  u32 word1 = AS(u32, element >> 34);
  u32 word2 = AS(u32, counter);
  u32 word3 = AS(u32, counter >> 32);
  for (int pass = 0; pass < 10; ++pass) {
    const u64 product0 = AS(u64, word0) * 0xd2511f53u;
    const u64 product2 = AS(u64, word2) * 0xcd9e8d57u;
    word0 = AS(u32, product2 >> 32) ^ word1 ^ key0;
    word1 = AS(u32, product2);
    word2 = AS(u32, product0 >> 32) ^ word3 ^ key1;
    word3 = AS(u32, product0);
    key0 += 0x9e3779b9u;
    key1 += 0xbb67ae85u;
  }
  const bool odd = (element & 1) != 0;
  return (element & 2) != 0 ? (odd ? word3 : word2) : (odd ? word1 : word0);
}
