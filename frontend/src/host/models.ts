/** The parts of the Jupyter widget interface that the loader uses. ipywidgets 7 and 8 both have them. */

export interface WidgetModel {
  attributes: Record<string, unknown>;
  views: Record<string, unknown>;
  /** False once the kernel has gone. */
  comm_live: boolean;
  get(name: string): unknown;
  unset(name: string, options: { silent: boolean }): void;
  /** Applies changes as if the kernel had sent them, so that they are not sent back. */
  set_state(state: Record<string, unknown>): void;
  on(event: string, callback: () => void): void;
}

export interface WidgetManager {
  get_model(id: string): Promise<WidgetModel>;
}

/** What anywidget hands to a script in place of the model. */
export interface ModelProxy {
  widget_manager: WidgetManager;
  get(name: string): unknown;
  on(event: string, callback: () => void): void;
}

/** The model of the widget that is the value of a trait. */
export function referencedModel(model: ModelProxy, trait: string): Promise<WidgetModel> {
  return model.widget_manager.get_model(String(model.get(trait)).replace("IPY_MODEL_", ""));
}
