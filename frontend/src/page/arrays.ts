/** From the bytes that the kernel sends to typed arrays. */

import type { ArrayRef, ArraySource, ArrayTypes } from "../protocol";

export const ARRAY_CONSTRUCTORS = {
  float32: Float32Array,
  float64: Float64Array,
  uint32: Uint32Array,
  uint16: Uint16Array,
  uint8: Uint8Array,
};

type TypedArray = ArrayTypes[keyof ArrayTypes];

/** Every view of a widget, and every scene that keeps an array, gets the same typed array for it. */
const typedArrays = new WeakMap<ArrayBufferView, TypedArray>();

/** The source for some arrays, given the bytes of each by its id. */
export function arraySource(bytesById: ReadonlyMap<number, ArrayBufferView>): ArraySource {
  return <T extends keyof ArrayTypes>({ id, dtype }: ArrayRef<T>) => {
    const bytes = bytesById.get(id);
    if (!bytes) throw new Error(`Array ${id} of the scene has not arrived.`);
    const array = typedArrays.get(bytes) ?? typedArray(bytes, dtype);
    typedArrays.set(bytes, array);
    return array as ArrayTypes[T];
  };
}

/** It shares the bytes, unless they are not aligned. */
function typedArray(bytes: ArrayBufferView, dtype: keyof ArrayTypes): TypedArray {
  const { byteOffset, byteLength } = bytes;
  const buffer = bytes.buffer as ArrayBuffer;
  const ArrayType = ARRAY_CONSTRUCTORS[dtype];
  if (byteOffset % ArrayType.BYTES_PER_ELEMENT !== 0) {
    return new ArrayType(buffer.slice(byteOffset, byteOffset + byteLength));
  }
  return new ArrayType(buffer, byteOffset, byteLength / ArrayType.BYTES_PER_ELEMENT);
}
