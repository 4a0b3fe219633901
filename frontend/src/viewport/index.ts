export { Viewport } from "./viewport";
export type { ViewportListeners, ViewportStatus } from "./viewport";
