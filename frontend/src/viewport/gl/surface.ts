/** The buffers of a surface. */

import { BufferAttribute, BufferGeometry } from "three";

import { type Layer, LIFT, roleOf, type Surface } from "../scene";
import { lastResult, setAttribute, Table } from "./arrays";
import { coarseMesh } from "./coarsen";
import type { Batch, Drawable } from "./drawable";
import { faceNormals, vertexNormals } from "./normals";
import { colorFeatures, Palette, setColorAttribute } from "./palette";
import { needsCoarsening } from "./quality";

/** Corners share no work with their neighbors, and read textures. */
const BY_CORNER_WORK = 3;

/** One set of faces over the vertices, for either way of drawing it. Only what is drawn is uploaded. */
class Faces {
  readonly count: number;
  readonly indexed = new BufferGeometry();
  readonly byCorner = new BufferGeometry();
  /** For a coarse version, the face of the whole that each stands for. */
  readonly sourceFaces?: Uint32Array;

  constructor(faces: Uint32Array, sourceFaces?: Uint32Array) {
    this.sourceFaces = sourceFaces;
    this.count = faces.length / 3;
    this.indexed.setIndex(new BufferAttribute(faces, 1));
    this.byCorner.setAttribute("vertex", new BufferAttribute(faces, 1));
    if (!sourceFaces) return;
    const ofCorner = new Float32Array(faces.length).map((_, corner) => sourceFaces[Math.floor(corner / 3)]);
    this.byCorner.setAttribute("sourceFace", new BufferAttribute(ofCorner, 1));
  }

  dispose(): void {
    this.indexed.dispose();
    this.byCorner.dispose();
  }
}

export class SurfaceDrawable implements Drawable {
  readonly #faceArray: Uint32Array;
  readonly #positionsLength: number;
  readonly #whole: Faces;
  /** By the number of faces that was asked for. */
  readonly #coarse = new Map<number, Faces>();
  readonly #tables = { point: new Table(), normal: new Table(), paint: new Table() };
  readonly #palette = new Palette();
  readonly #normals = lastResult(vertexNormals);
  readonly #sourceNormals = lastResult(faceNormals);

  constructor(layer: Surface) {
    this.#faceArray = layer.faces;
    this.#positionsLength = layer.positions.length;
    this.#whole = new Faces(layer.faces);
  }

  fits(layer: Layer): boolean {
    return (
      layer.kind === "surface" &&
      layer.faces === this.#faceArray &&
      layer.positions.length === this.#positionsLength
    );
  }

  batch(layer: Surface, maxWork: number): Batch {
    const hasFaceColors = layer.element === "face" && layer.colors !== null;
    const isCoarse = needsCoarsening(layer, maxWork);
    const faces = isCoarse ? this.#coarseFaces(layer, maxWork) : this.#whole;
    const normals = this.#givenNormals(layer, faces);
    const isByCorner = hasFaceColors || layer.wireframe || normals !== null;
    if (normals) this.#tables.normal.set(normals);
    if (isByCorner) this.#fillTables(layer);
    else this.#fillAttributes(layer, faces.indexed);

    return {
      geometry: isByCorner ? faces.byCorner : faces.indexed,
      primitive: "triangles",
      count: faces.count,
      verticesEach: 3,
      workEach: isByCorner ? BY_CORNER_WORK : 1,
      bind: (materials, _view, isCut) => {
        const { uniforms } = materials;
        this.#palette.apply(uniforms, layer);
        uniforms.lift.value = layer.raised ? LIFT.patch : 0;
        uniforms.isCoarse.value = isCoarse || layer.isDraft === true;
        uniforms.pointTable.value = this.#tables.point.texture;
        uniforms.normalTable.value = this.#tables.normal.texture;
        uniforms.paintTable.value = this.#tables.paint.texture;
        return materials.get("surface", roleOf(layer), {
          ...colorFeatures(layer.colors),
          BY_CORNER: isByCorner,
          FACE_COLORS: hasFaceColors,
          WIREFRAME: layer.wireframe,
          SOURCE_FACES: isCoarse,
          FACE_NORMALS: normals !== null,
          SMOOTH: layer.smooth || normals !== null,
          CUT: isCut,
        });
      },
    };
  }

  dispose(): void {
    const parts = [this.#whole, ...this.#coarse.values(), ...Object.values(this.#tables), this.#palette];
    for (const part of parts) part.dispose();
  }

  /** Shaded as the real faces that they stand for, the few large ones of a draft still show fine noise. */
  #givenNormals(layer: Surface, { sourceFaces }: Faces): Float32Array | null {
    if (!sourceFaces || layer.smooth) return layer.faceNormals;
    return this.#sourceNormals(layer.positions, layer.faces, sourceFaces);
  }

  #coarseFaces(layer: Surface, count: number): Faces {
    let coarse = this.#coarse.get(count);
    if (!coarse) {
      const { faces, sourceFaces } = coarseMesh(layer.positions, layer.faces, count);
      coarse = new Faces(faces, sourceFaces);
      this.#coarse.set(count, coarse);
    }
    return coarse;
  }

  #fillAttributes({ positions, faces, colors, smooth }: Surface, geometry: BufferGeometry): void {
    const shared = this.#whole.indexed;
    setAttribute(shared, "point", positions, 3);
    setColorAttribute(shared, colors);
    if (smooth) setAttribute(shared, "pointNormal", this.#normals(positions, faces), 3);
    for (const [name, attribute] of Object.entries(shared.attributes)) geometry.setAttribute(name, attribute);
  }

  #fillTables({ positions, faces, colors, smooth }: Surface): void {
    this.#tables.point.set(positions);
    if (colors) this.#tables.paint.set("levels" in colors ? colors.levels : colors.rgb);
    if (smooth) this.#tables.normal.set(this.#normals(positions, faces));
  }
}
