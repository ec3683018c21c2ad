// Fill, and copies that keep their dtype or stay among f16, bf16 and f32.

KERNEL(fill)(Memory out, Walk walk, i64 bits) {
  FOR_EACH_ELEMENT(i, walk.count) {
    store_bits(out, walk.dtype[0], locate(&walk, i).in[0], (u64)bits);
  }
}

KERNEL(copy)(Memory x, Memory out, Walk walk) {
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    move(x, walk.dtype[0], place.in[0], out, walk.dtype[1], place.in[1]);
  }
}
