/** plotly, as a bundle of its own, so that a page with no chart never evaluates it. */

import Plotly from "plotly.js-basic-dist-min";

export default Plotly;
