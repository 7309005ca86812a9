"""A model in XML that leans on every default of the format."""

from datacards.examples import write_root

TOP = """<!DOCTYPE Combination SYSTEM "HistFactorySchema.dtd">
<Combination OutputFilePrefix="out">
  <Input>config/search.xml</Input>
  <Input>config/control.xml</Input>
  <Measurement Name="plain" Lumi="1" LumiRelErr="0.125" ExportOnly="True"><POI>mu</POI></Measurement>
  <Measurement Name="scaled" Lumi="1.5" LumiRelErr="0.0625" BinLow="1" BinHigh="2" ExportOnly="True">
    <POI>mu</POI>
    <ParamSetting Const="True" Val="0.5">alpha_jes</ParamSetting>
    <ParamSetting Const="True">gamma_stat_search_bin_1 k_top</ParamSetting>
    <ParamSetting Const="True" Val="1.25">gamma_closure_bin_0</ParamSetting>
  </Measurement>
  <Measurement Name="held" Lumi="2" LumiRelErr="0.125" ExportOnly="True">
    <POI>mu</POI>
    <ParamSetting Const="True" Val="2.25">Lumi</ParamSetting>
  </Measurement>
  <Measurement Name="gamma" Lumi="1" LumiRelErr="0.125" ExportOnly="True">
    <POI>mu</POI>
    <ConstraintTerm Type="Gamma" RelativeUncertainty="0.3">xsec</ConstraintTerm>
  </Measurement>
</Combination>
"""
SEARCH = """<Channel Name="search" InputFile="in.root" HistoPath="search/">
  <Data HistoName="data"/>
  <Sample Name="signal" HistoName="signal">
    <NormFactor Name="mu" Val="1" Low="0" High="5"/>
    <OverallSys Name="jes" High="1.2" Low="0.7"/>
  </Sample>
  <Sample Name="top" HistoName="top" NormalizeByTheory="True">
    <StatError Activate="True"/>
    <NormFactor Name="k_top" Val="1.125" Low="0" High="4"/>
    <HistoSys Name="jes" HistoNameHigh="top_up" HistoNameLow="top_down"/>
  </Sample>
  <Sample Name="fakes" HistoName="fakes" InputFile="fakes.root" HistoPath="">
    <StatError Activate="True" HistoName="relative"/>
    <ShapeSys Name="closure" HistoName="relative"/>
    <OverallSys Name="xsec" High="1.3" Low="0.8"/>
  </Sample>
</Channel>
"""
CONTROL = """<Channel Name="control" InputFile="in.root" HistoPath="control/">
  <Data HistoName="data"/>
  <StatErrorConfig RelErrorThreshold="0.01" ConstraintType="Gaussian"/>
  <Sample Name="top" HistoName="top">
    <StatError Activate="True"/>
    <NormFactor Name="k_top" Val="1.125" Low="0" High="4"/>
    <ShapeSys Name="sideband" HistoName="relative" ConstraintType="Poisson"/>
  </Sample>
  <Sample Name="multijet" HistoName="multijet">
    <StatError Activate="False"/>
    <ShapeFactor Name="free"/>
  </Sample>
  <Sample Name="other" HistoName="multijet">
    <ShapeFactor Name="known" HistoName="relative" Const="True"/>
  </Sample>
</Channel>
"""
HISTOGRAMS = {
    "search/data": ([130, 14, 5], [0, 0, 0]),
    "search/signal": ([1.0, 3.0, 2.5], [0.1, 0.1, 0.1]),
    "search/top": ([100.0, 8.0, 1.5], [2.0, 1.5, 0.75]),
    "search/top_up": ([110.0, 9.5, 1.75], [0, 0, 0]),
    "search/top_down": ([93.0, 7.0, 1.375], [0, 0, 0]),
    "control/data": ([260, 55], [0, 0]),
    "control/top": ([200.0, 20.0], [4.0, 2.0]),
    "control/multijet": ([30.0, 25.0], [3.0, 3.0]),
    "control/relative": ([0.125, 0.25], [0, 0]),
    # Decoys, under the same names as those in the folders.
    "top": ([1.0, 1.0, 1.0], [0, 0, 0]),
    "top_up": ([2.0, 2.0, 2.0], [0, 0, 0]),
}
FAKES = {"fakes": ([6.0, 2.0, 1.0], [0, 0, 0]), "relative": ([0.125, 0.1875, 0.25], [0, 0, 0])}


def write_all(folder):
    """Returns the top-level file."""
    write_root(folder / "in.root", HISTOGRAMS)
    write_root(folder / "fakes.root", FAKES)
    (folder / "config").mkdir(exist_ok=True)
    for name, text in {"top": TOP, "search": SEARCH, "control": CONTROL}.items():
        (folder / "config" / f"{name}.xml").write_text(text, encoding="utf-8")
    return folder / "config" / "top.xml"
